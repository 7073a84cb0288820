//! Kinds of chart, and the page that they are drawn on. Nothing here knows what the numbers mean.

mod axis;
mod heatmap;
mod lanes;
mod page;
mod rows;
mod scatter;

pub use heatmap::Heatmap;
pub use lanes::{Bar, Lanes, Panel};
pub use page::{Heading, LegendEntry, Mark, Page};
pub use rows::{Point, Rows, Series};
pub use scatter::{PointSet, Scatter};
