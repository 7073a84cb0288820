//! Points over two axes, of which the upright one is logarithmic.

use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::page::{Heading, Key, MARGIN, Page, WIDTH, Xy};

const HEIGHT: f64 = 440.0;
/// With more points than this, marks are drawn smaller.
const CROWD: usize = 300;

pub struct Cloud {
    pub key: Key,
    pub points: Vec<Xy>,
}

pub struct Scatter {
    pub heading: Heading,
    pub across: String,
    pub upright: String,
    pub clouds: Vec<Cloud>,
    /// The end of a linear axis across. Without one, that axis is logarithmic too.
    pub right_end: Option<f64>,
    /// A line that rises in proportion up to this corner, and is level from there.
    pub roof: Option<(Key, Xy)>,
    /// The line on which both values are the same. Both axes then have the same range.
    pub diagonal: Option<Key>,
    /// Whether a line goes through each cloud's points.
    pub is_joined: bool,
}

impl Scatter {
    /// With both axes logarithmic, and no lines.
    pub fn new(heading: Heading, across: &str, upright: &str, clouds: Vec<Cloud>) -> Self {
        let (right_end, roof, diagonal, is_joined) = Default::default();
        Self {
            heading,
            across: across.into(),
            upright: upright.into(),
            clouds,
            right_end,
            roof,
            diagonal,
            is_joined,
        }
    }

    pub fn draw(&self) -> Page {
        let keys = self.clouds.iter().map(|cloud| &cloud.key).chain(self.roof.iter().map(|(key, _)| key));
        let mut page = Page::new(&self.heading, keys.chain(&self.diagonal));
        page.text(&self.upright, (MARGIN, page.bottom + 6.0), HPos::Left);
        let (left, right, top) = (MARGIN + 76.0, WIDTH - MARGIN - 24.0, page.bottom + 32.0);
        let points = self.clouds.iter().flat_map(|cloud| &cloud.points);
        let mut points: Vec<Xy> = points.chain(self.roof.iter().map(|(_, corner)| corner)).copied().collect();
        if self.diagonal.is_some() {
            points.extend(points.clone().into_iter().map(|(x, y)| (y, x)));
        }
        let across = match self.right_end {
            Some(end) => Axis::linear(end, (left, right)),
            None => Axis::logarithmic(points.iter().map(|point| point.0), (left, right)),
        };
        let (start, end) = across.range;
        let roof =
            self.roof.as_ref().map(|(key, (x, y))| (key, [(start, y * start / x), (*x, *y), (end, *y)]));
        points.extend(roof.iter().flat_map(|(_, corners)| corners));
        let upright = Axis::logarithmic(points.iter().map(|point| point.1), (top + HEIGHT, top));
        upright.draw_upright(&mut page, left, right);
        across.draw_across(&mut page, &self.across, top, top + HEIGHT);

        let place = |(x, y): Xy| (across.place(x), upright.place(y));
        if let Some((key, corners)) = roof {
            page.line(&corners.map(place), key.colour, 2.0);
        }
        if let Some(key) = &self.diagonal {
            page.line(&[start, end].map(|own| place((own, own))), key.colour, 1.0);
        }
        for Cloud { key, points } in self.clouds.iter().filter(|_| self.is_joined) {
            page.line(&Vec::from_iter(points.iter().copied().map(place)), key.colour, 1.0);
        }
        let scale = if points.len() > CROWD { 0.55 } else { 0.85 };
        // The first lies over the others.
        for Cloud { key, points } in self.clouds.iter().rev() {
            points.iter().for_each(|&point| page.mark(key, place(point), scale));
        }
        page
    }
}
