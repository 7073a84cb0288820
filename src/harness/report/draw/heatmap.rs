//! A table of ratios, shaded by how far each is from 1.

use plotters::style::text_anchor::HPos;
use plotters::style::{RGBColor, WHITE};

use super::page::{Heading, INK, LegendEntry, MARGIN, Page, WIDTH};

const ROW: f64 = 44.0;
/// A ratio of this, or of its inverse, has the full colour.
const SATURATED_RATIO: f64 = 8.0;

pub struct Heatmap {
    pub heading: Heading,
    /// The legend entries for ratios of at least 1, and for those below 1.
    pub keys: [LegendEntry; 2],
    pub x_axis: String,
    pub y_axis: String,
    pub columns: Vec<String>,
    /// The rows from the bottom up, each with a ratio for each column.
    pub rows: Vec<(String, Vec<Option<f64>>)>,
}

impl Heatmap {
    pub fn draw(&self) -> Page {
        let mut page = Page::new(&self.heading, &self.keys);
        page.text(&self.y_axis, (MARGIN, page.bottom + 6.0), HPos::Left);
        let (left, right, mut y) = (MARGIN + 76.0, WIDTH - MARGIN, page.bottom + 24.0);
        let width = (right - left) / self.columns.len() as f64;
        let x_of = |column: usize| left + width * column as f64;
        for (name, ratios) in self.rows.iter().rev() {
            page.text(name, (left - 8.0, y + ROW / 2.0), HPos::Right);
            for (column, ratio) in ratios.iter().enumerate() {
                let (x, Some(ratio)) = (x_of(column), ratio) else { continue };
                let RGBColor(red, green, blue) = self.keys[usize::from(*ratio < 1.0)].colour;
                let strength = 0.1 + 0.9 * ratio.log(SATURATED_RATIO).abs().min(1.0);
                let [red, green, blue] =
                    [red, green, blue].map(|full| (255.0 - strength * f64::from(255 - full)) as u8);
                let shade = RGBColor(red, green, blue);
                page.rectangle((x + 1.0, y + 1.0), (x + width - 1.0, y + ROW - 1.0), shade);
                let (centre, ink) =
                    ((x + width / 2.0, y + ROW / 2.0), if strength > 0.7 { WHITE } else { INK });
                page.coloured_text(&format!("{ratio:.2}×"), centre, HPos::Center, ink);
            }
            y += ROW;
        }
        for (column, name) in self.columns.iter().enumerate() {
            page.text(name, (x_of(column) + width / 2.0, y + 16.0), HPos::Center);
        }
        page.text(&self.x_axis, ((left + right) / 2.0, y + 42.0), HPos::Center);
        page.bottom = y + 62.0;
        page
    }
}
