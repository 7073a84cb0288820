//! Bars over time on the tracks of a few panels. Bars of one track that overlap are set in lanes of their own.

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::page::{FAINT, Heading, LegendEntry, MARGIN, Page, WIDTH};

/// The total height of all the panels.
const HEIGHT: f64 = 720.0;
const MIN_LANE_HEIGHT: f64 = 4.0;
const MIN_TRACK_HEIGHT: f64 = 16.0;
/// More bars than this in a panel would only make the file large.
const MAX_BARS: usize = 4000;
const CAPTION: f64 = 30.0;

#[derive(Clone, Copy)]
pub struct Bar {
    pub start: f64,
    pub end: f64,
    pub colour: RGBColor,
}

pub struct Panel {
    pub caption: String,
    pub tracks: Vec<Vec<Bar>>,
}

pub struct Lanes {
    pub heading: Heading,
    pub keys: Vec<LegendEntry>,
    pub axis: String,
    pub panels: Vec<Panel>,
}

/// Assigns each bar the first lane that is free when it starts.
fn in_lanes(track: &[Bar]) -> Vec<(usize, Bar)> {
    let (mut bars, mut busy_until) = (track.to_vec(), Vec::new());
    bars.sort_by(|x, y| x.start.total_cmp(&y.start));
    let place = |bar: Bar| {
        let lane = busy_until.iter().position(|&end| end <= bar.start).unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(lane + 1), 0.0);
        busy_until[lane] = bar.end;
        (lane, bar)
    };
    bars.into_iter().map(place).collect()
}

impl Lanes {
    /// If the tracks do not all fit, an evenly spaced sample of them is drawn.
    pub fn draw(&self) -> Page {
        let mut page = Page::new(&self.heading, &self.keys);
        let (left, right, top) = (MARGIN + 40.0, WIDTH - MARGIN - 16.0, page.bottom);
        let latest = self.panels.iter().flat_map(|panel| panel.tracks.iter().flatten()).map(|bar| bar.end);
        let axis = Axis::linear(1.02 * latest.fold(0.0, f64::max), (left, right));
        let (height, mut y) = (HEIGHT / self.panels.len().max(2) as f64, top);
        axis.draw_horizontal(&mut page, &self.axis, top, top + (CAPTION + height) * self.panels.len() as f64);

        for panel in &self.panels {
            page.rectangle((left - 2.0, y - 1.0), (right, y + CAPTION - 1.0), plotters::style::WHITE);
            page.text(&panel.caption, (MARGIN, y + CAPTION / 2.0 + 2.0), HPos::Left);
            y += CAPTION;
            let tracks: Vec<_> = panel.tracks.iter().map(|track| in_lanes(track)).collect();
            let lanes = tracks.iter().flatten().map(|&(lane, _)| lane + 1).max().unwrap_or(1) as f64;
            let room = (height / (lanes * MIN_LANE_HEIGHT).max(MIN_TRACK_HEIGHT)).max(1.0) as usize;
            let step = tracks.len().div_ceil(room).max(tracks.iter().flatten().count().div_ceil(MAX_BARS));
            let track_height = height / tracks.len().div_ceil(step) as f64;
            let lane_height = (track_height - 2.0) / lanes;
            for (number, track) in tracks.iter().enumerate().step_by(step) {
                page.line(&[(left, y), (right, y)], FAINT, 1.0);
                page.text(&number.to_string(), (left - 8.0, y + track_height / 2.0), HPos::Right);
                for (lane, bar) in track {
                    let (start, above) = (axis.place(bar.start) + 1.0, y + 1.5 + lane_height * *lane as f64);
                    let corner = (axis.place(bar.end).max(start + 1.0), above + (lane_height - 1.0).max(1.0));
                    page.rectangle((start, above), corner, bar.colour);
                }
                y += track_height;
            }
        }
        page
    }
}
