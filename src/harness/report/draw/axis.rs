//! Maps values to positions on the page.

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::Ranged;
use plotters::style::text_anchor::HPos;

use super::page::{FAINT, INK, Page};

pub struct Axis {
    pub range: (f64, f64),
    is_logarithmic: bool,
    ticks: Vec<f64>,
    /// The page positions of the range's ends.
    ends: (f64, f64),
}

impl Axis {
    /// A linear axis from zero to `top`.
    pub fn linear(top: f64, ends: (f64, f64)) -> Self {
        let ticks = RangedCoordf64::from(0.0..top).key_points(9usize);
        Self { range: (0.0, top), is_logarithmic: false, ticks, ends }
    }

    /// A logarithmic axis that spans whole ticks around the values, which must be positive.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>, ends: (f64, f64)) -> Self {
        let (low, high) =
            values.into_iter().fold((f64::MAX, 0.0), |(low, high), x| (x.min(low), x.max(high)));
        let (first, last) = (low.log10().floor() as i32, high.log10().floor() as i32 + 1);
        let steps: &[f64] = match last - first {
            _ if high < 4.0 * low => &[1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0],
            ..=3 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let all: Vec<_> =
            (first..=last).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power))).collect();
        let (from, to) =
            (all.partition_point(|&tick| tick <= low), all.partition_point(|&tick| tick <= high));
        let ticks = all[from.saturating_sub(1)..=to.min(all.len() - 1)].to_vec();
        Self { range: (ticks[0], ticks[ticks.len() - 1]), is_logarithmic: true, ticks, ends }
    }

    pub fn place(&self, value: f64) -> f64 {
        let warp = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let share = (warp(value) - warp(self.range.0)) / (warp(self.range.1) - warp(self.range.0));
        self.ends.0 + share * (self.ends.1 - self.ends.0)
    }

    fn labelled_ticks(&self) -> impl Iterator<Item = (f64, String)> {
        // Converting to f32 drops the binary noise of a decimal step.
        self.ticks.iter().map(|&tick| (self.place(tick), (tick as f32).to_string()))
    }

    /// Draws the axis below a plot that spans `top` to `bottom`, with its grid and frame. The page ends after it.
    pub fn draw_horizontal(&self, page: &mut Page, name: &str, top: f64, bottom: f64) {
        for (x, label) in self.labelled_ticks() {
            page.line(&[(x, top), (x, bottom + 4.0)], FAINT, 1.0);
            page.text(&label, (x, bottom + 16.0), HPos::Center);
        }
        let (left, right) = self.ends;
        page.line(&[(left, top), (left, bottom), (right, bottom)], INK, 1.0);
        page.text(name, ((left + right) / 2.0, bottom + 42.0), HPos::Center);
        page.bottom = bottom + 62.0;
    }

    /// Draws the axis beside a plot that spans `left` to `right`, with its grid.
    pub fn draw_vertical(&self, page: &mut Page, left: f64, right: f64) {
        for (y, label) in self.labelled_ticks() {
            page.line(&[(left - 4.0, y), (right, y)], FAINT, 1.0);
            page.text(&label, (left - 8.0, y), HPos::Right);
        }
    }
}
