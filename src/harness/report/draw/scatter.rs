//! A scatter plot with a logarithmic y axis.

use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::page::{Heading, LegendEntry, MARGIN, Page, WIDTH, Xy};

const HEIGHT: f64 = 440.0;
/// With more points than this, marks are drawn smaller.
const MAX_FULL_SIZE_MARKS: usize = 300;

pub struct PointSet {
    pub key: LegendEntry,
    pub points: Vec<Xy>,
}

pub struct Scatter {
    pub heading: Heading,
    pub x_axis: String,
    pub y_axis: String,
    pub sets: Vec<PointSet>,
    /// The end of a linear x axis. Without it, the x axis is logarithmic too.
    pub x_max: Option<f64>,
    /// A line that rises in proportion up to this corner, and is level from there.
    pub roof: Option<(LegendEntry, Xy)>,
    /// The line on which both values are the same. Both axes then have the same range.
    pub diagonal: Option<LegendEntry>,
    /// Whether a line joins each set's points.
    pub is_joined: bool,
}

impl Scatter {
    /// A plot with both axes logarithmic, and no lines.
    pub fn new(heading: Heading, x_axis: &str, y_axis: &str, sets: Vec<PointSet>) -> Self {
        let (x_max, roof, diagonal, is_joined) = Default::default();
        Self { heading, x_axis: x_axis.into(), y_axis: y_axis.into(), sets, x_max, roof, diagonal, is_joined }
    }

    pub fn draw(&self) -> Page {
        let keys = self.sets.iter().map(|set| &set.key).chain(self.roof.iter().map(|(key, _)| key));
        let mut page = Page::new(&self.heading, keys.chain(&self.diagonal));
        page.text(&self.y_axis, (MARGIN, page.bottom + 6.0), HPos::Left);
        let (left, right, top) = (MARGIN + 76.0, WIDTH - MARGIN - 24.0, page.bottom + 32.0);
        let points = self.sets.iter().flat_map(|point_set| &point_set.points);
        let mut points: Vec<Xy> = points.chain(self.roof.iter().map(|(_, corner)| corner)).copied().collect();
        if self.diagonal.is_some() {
            points.extend(points.clone().into_iter().map(|(x, y)| (y, x)));
        }
        let x_axis = match self.x_max {
            Some(end) => Axis::linear(end, (left, right)),
            None => Axis::logarithmic(points.iter().map(|point| point.0), (left, right)),
        };
        let (start, end) = x_axis.range;
        let roof =
            self.roof.as_ref().map(|(key, (x, y))| (key, [(start, y * start / x), (*x, *y), (end, *y)]));
        points.extend(roof.iter().flat_map(|(_, corners)| corners));
        let y_axis = Axis::logarithmic(points.iter().map(|point| point.1), (top + HEIGHT, top));
        y_axis.draw_vertical(&mut page, left, right);
        x_axis.draw_horizontal(&mut page, &self.x_axis, top, top + HEIGHT);

        let place = |(x, y): Xy| (x_axis.place(x), y_axis.place(y));
        if let Some((key, corners)) = roof {
            page.line(&corners.map(place), key.colour, 2.0);
        }
        if let Some(key) = &self.diagonal {
            page.line(&[start, end].map(|value| place((value, value))), key.colour, 1.0);
        }
        for PointSet { key, points } in self.sets.iter().filter(|_| self.is_joined) {
            page.line(&Vec::from_iter(points.iter().copied().map(place)), key.colour, 1.0);
        }
        let scale = if points.len() > MAX_FULL_SIZE_MARKS { 0.55 } else { 0.85 };
        // Draw in reverse, so that the first set lies on top.
        for PointSet { key, points } in self.sets.iter().rev() {
            points.iter().for_each(|&point| page.mark(key, place(point), scale));
        }
        page
    }
}
