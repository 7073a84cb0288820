//! A chart with a row for each group, so that every name reads horizontally.

use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::page::{FAINT, Heading, INK, LegendEntry, MARGIN, Mark, Page, WIDTH, width_of};

const ROW: f64 = 24.0;
const MAX_NAME_CHARS: usize = 32;

pub struct Point {
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    /// The text written after a bar.
    pub label: String,
}

pub struct Series {
    pub key: LegendEntry,
    /// One point for each row.
    pub points: Vec<Option<Point>>,
}

pub struct Rows {
    pub heading: Heading,
    pub axis: String,
    pub rows: Vec<String>,
    pub series: Vec<Series>,
    pub is_logarithmic: bool,
    /// The axis's end, where the quantity has a natural one.
    pub top: Option<f64>,
    /// A value to draw a line at.
    pub reference: Option<f64>,
}

impl Rows {
    /// A chart with a linear axis that fits the values, and no reference line.
    pub fn new(heading: Heading, axis: &str, rows: Vec<String>, series: Vec<Series>) -> Self {
        Self { heading, axis: axis.into(), rows, series, is_logarithmic: false, top: None, reference: None }
    }

    /// A chart of one series of bars, each given as its name, value and label.
    pub fn of_bars(heading: Heading, axis: &str, key: LegendEntry, bars: Vec<(String, f64, String)>) -> Self {
        let point = |value, label: String| Point { value, interval: None, label: label.trim_end().into() };
        let (rows, points) =
            bars.into_iter().map(|(name, value, label)| (name, Some(point(value, label)))).unzip();
        Self::new(heading, axis, rows, vec![Series { key, points }])
    }

    fn points(&self) -> impl Iterator<Item = (&LegendEntry, usize, &Point)> {
        self.series.iter().flat_map(|Series { key, points }| {
            points.iter().enumerate().filter_map(move |(row, point)| Some((key, row, point.as_ref()?)))
        })
    }

    pub fn draw(&self) -> Page {
        let mut page = Page::new(&self.heading, self.series.iter().map(|series| &series.key));
        let bars = self.points().filter(|(key, ..)| key.mark == Mark::Bar);
        let left = MARGIN + 10.0 + self.rows.iter().map(|row| width_of(&shortened(row))).fold(0.0, f64::max);
        let right =
            WIDTH - MARGIN - 10.0 - bars.map(|(_, _, point)| width_of(&point.label)).fold(24.0, f64::max);
        let (top, bottom) = (page.bottom, page.bottom + ROW * self.rows.len() as f64);
        let y_of = |row: usize| top + ROW * (row as f64 + 0.5);

        let spans = self.points().map(|(_, _, point)| point.interval.unwrap_or((point.value, point.value)));
        let values = spans.flat_map(<[f64; 2]>::from).chain(self.reference);
        let axis = if self.is_logarithmic {
            Axis::logarithmic(values, (left, right))
        } else {
            Axis::linear(self.top.unwrap_or(1.02 * values.fold(0.0, f64::max)), (left, right))
        };
        for (row, name) in self.rows.iter().enumerate() {
            page.text(&shortened(name), (left - 8.0, y_of(row)), HPos::Right);
            if self.is_logarithmic {
                page.line(&[(left, y_of(row)), (right, y_of(row))], FAINT, 1.0);
            }
        }
        axis.draw_horizontal(&mut page, &self.axis, top, bottom);

        // Bars lie under marks, and the first series over the others.
        let reference = self.reference.map(|value| axis.place(value));
        let mut points: Vec<_> = self.points().collect();
        points.reverse();
        points.sort_by_key(|(key, ..)| key.mark != Mark::Bar);
        for (key, row, point) in points {
            let (x, y, is_bar) = (axis.place(point.value), y_of(row), key.mark == Mark::Bar);
            let (low, high) =
                point.interval.map_or((x, x), |(low, high)| (axis.place(low), axis.place(high)));
            if is_bar {
                page.rectangle((left, y - 8.0), (x, y + 8.0), key.colour);
                page.text(&point.label, (high.max(reference.unwrap_or(left)) + 6.0, y), HPos::Left);
            } else {
                page.mark(key, (x, y), 1.0);
            }
            if point.interval.is_some() && (is_bar || high - low > 10.0) {
                let whisker =
                    [(low, y - 4.0), (low, y + 4.0), (low, y), (high, y), (high, y - 4.0), (high, y + 4.0)];
                whisker.chunks(2).for_each(|line| page.line(line, INK, 1.0));
            }
        }
        if let Some(x) = reference {
            page.line(&[(x, top), (x, bottom)], INK, 1.5);
        }
        page
    }
}

/// Keeps both ends of a long name, since layers' names tend to differ at the end.
fn shortened(name: &str) -> String {
    let letters: Vec<_> = name.chars().collect();
    if letters.len() <= MAX_NAME_CHARS {
        return name.into();
    }
    let half = MAX_NAME_CHARS / 2;
    letters[..half - 1].iter().chain(&['…']).chain(&letters[letters.len() - half..]).collect()
}
