//! A page of text and shapes, saved as SVG and PNG.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// The first is built in, so no system font is needed; the others are for viewers of the SVG that lack it.
const FONT: &str = "DejaVu Sans, Verdana, sans-serif";
/// Lengths are in the SVG's pixels.
pub const WIDTH: f64 = 900.0;
pub const MARGIN: f64 = 16.0;
pub const TEXT: f64 = 16.0;
/// The PNG is 380 dots an inch at a page's width.
const PNG_SCALE: f64 = 3.0;
pub const INK: RGBColor = RGBColor(30, 30, 30);
pub const FAINT: RGBColor = RGBColor(222, 222, 222);

pub type Xy = (f64, f64);

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Bar,
    Line,
    Circle,
    Square,
    Triangle,
    Wedge,
    Diamond,
    Cross,
    Plus,
}

#[derive(Clone)]
pub struct LegendEntry {
    pub name: String,
    pub colour: RGBColor,
    pub mark: Mark,
}

pub struct Heading {
    pub title: String,
    pub subtitle: String,
}

enum Shape {
    Text { text: String, at: Xy, size: f64, anchor: HPos },
    Line { points: Vec<Xy>, width: f64 },
    Polygon(Vec<Xy>),
    Disc { centre: Xy, radius: f64 },
}

pub struct Page {
    shapes: Vec<(Shape, RGBColor)>,
    /// How far down the page has been filled.
    pub bottom: f64,
}

impl Page {
    pub fn new<'a>(heading: &Heading, legend: impl IntoIterator<Item = &'a LegendEntry>) -> Self {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .unwrap_or_else(|_| unreachable!("the built-in font is well formed"));
        let (mut page, mut y) = (Self { shapes: Vec::new(), bottom: 0.0 }, MARGIN + 10.0);
        for (text, size, height) in [(&heading.title, 1.25 * TEXT, 26.0), (&heading.subtitle, TEXT, 20.0)] {
            for text in wrap(text, size) {
                page.shapes.push((Shape::Text { text, at: (MARGIN, y), size, anchor: HPos::Left }, INK));
                y += height;
            }
        }
        let (mut x, mut y) = (WIDTH, y - 14.0);
        for key in legend {
            let width = 38.0 + width_of(&key.name);
            if x + width > WIDTH {
                (x, y) = (MARGIN + 6.0, y + 22.0);
            }
            page.mark(key, (x, y), 1.0);
            page.text(&key.name, (x + 12.0, y), HPos::Left);
            x += width;
        }
        Self { bottom: y + 20.0, ..page }
    }

    pub fn text(&mut self, text: &str, at: Xy, anchor: HPos) {
        self.coloured_text(text, at, anchor, INK);
    }

    pub fn coloured_text(&mut self, text: &str, at: Xy, anchor: HPos, colour: RGBColor) {
        if !text.is_empty() {
            self.shapes.push((Shape::Text { text: text.into(), at, size: TEXT, anchor }, colour));
        }
    }

    pub fn line(&mut self, points: &[Xy], colour: RGBColor, width: f64) {
        self.shapes.push((Shape::Line { points: points.into(), width }, colour));
    }

    pub fn rectangle(&mut self, (left, top): Xy, (right, bottom): Xy, colour: RGBColor) {
        self.shapes
            .push((Shape::Polygon(vec![(left, top), (right, top), (right, bottom), (left, bottom)]), colour));
    }

    pub fn mark(&mut self, &LegendEntry { mark, colour, .. }: &LegendEntry, (x, y): Xy, scale: f64) {
        let around = |corners: &[Xy]| {
            corners.iter().map(|(right, down)| (x + scale * right, y + scale * down)).collect::<Vec<_>>()
        };
        let strokes = |ends| {
            around(ends).chunks(2).map(|ends| Shape::Line { points: ends.into(), width: 2.0 }).collect()
        };
        let filled = |corners| vec![Shape::Polygon(around(corners))];
        let shapes = match mark {
            Mark::Circle => vec![Shape::Disc { centre: (x, y), radius: 6.0 * scale }],
            Mark::Line => strokes(&[(-8.0, 0.0), (8.0, 0.0)]),
            Mark::Cross => strokes(&[(-5.0, -5.0), (5.0, 5.0), (-5.0, 5.0), (5.0, -5.0)]),
            Mark::Plus => strokes(&[(-7.0, 0.0), (7.0, 0.0), (0.0, 7.0), (0.0, -7.0)]),
            Mark::Bar | Mark::Square => filled(&[(-6.0, -6.0), (6.0, -6.0), (6.0, 6.0), (-6.0, 6.0)]),
            Mark::Triangle => filled(&[(0.0, -8.0), (7.0, 5.0), (-7.0, 5.0)]),
            Mark::Wedge => filled(&[(0.0, 8.0), (7.0, -5.0), (-7.0, -5.0)]),
            Mark::Diamond => filled(&[(0.0, -8.0), (6.0, 0.0), (0.0, 8.0), (-6.0, 0.0)]),
        };
        self.shapes.extend(shapes.into_iter().map(|shape| (shape, colour)));
    }

    pub fn save(&self, svg: &Path, png: &Path) -> Result<(), Box<dyn Error>> {
        let size = |scale: f64| ((WIDTH * scale) as u32, (self.bottom * scale) as u32);
        self.paint(SVGBackend::new(svg, size(1.0)), 1.0)?;
        // Rasterising would take nearly all of the fuzzer's time.
        if cfg!(fuzzing) {
            return Ok(());
        }
        let (width, height) = size(PNG_SCALE);
        let mut pixels = vec![0; 3 * width as usize * height as usize];
        self.paint(BitMapBackend::with_buffer(&mut pixels, (width, height)), PNG_SCALE)?;
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(std::fs::write(png, file)?)
    }

    fn paint(
        &self,
        backend: impl DrawingBackend<ErrorType: 'static>,
        scale: f64,
    ) -> Result<(), Box<dyn Error>> {
        let area = backend.into_drawing_area();
        let pixel = |&(x, y): &Xy| ((x * scale).round() as i32, (y * scale).round() as i32);
        let pixels = |points: &[Xy]| points.iter().map(pixel).collect::<Vec<_>>();
        area.fill(&WHITE)?;
        for (shape, colour) in &self.shapes {
            match shape {
                Shape::Text { text, at, size, anchor } => {
                    let style =
                        (FONT, size * scale).into_font().color(colour).pos(Pos::new(*anchor, VPos::Center));
                    // The bitmap backend centres text by its whole line, descenders included, which sets it too high.
                    let drop = if scale == PNG_SCALE { 0.17 * size } else { 0.0 };
                    area.draw_text(text, &style, pixel(&(at.0, at.1 + drop)))
                }
                Shape::Line { points, width } => {
                    let stroke = colour.stroke_width((width * scale).round() as u32);
                    area.draw(&PathElement::new(pixels(points), stroke))
                }
                Shape::Polygon(points) => area.draw(&Polygon::new(pixels(points), colour.filled())),
                Shape::Disc { centre, radius } => {
                    area.draw(&Circle::new(pixel(centre), radius * scale, colour.filled()))
                }
            }?;
        }
        Ok(area.present()?)
    }
}

/// The width of `text`. Call it only after making a page, which loads the font.
pub fn width_of(text: &str) -> f64 {
    width_at(text, TEXT)
}

fn width_at(text: &str, size: f64) -> f64 {
    (FONT, size).into_font().box_size(text).map_or(0.0, |(width, _)| f64::from(width))
}

fn wrap(text: &str, size: f64) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        let has_room = |line: &str| width_at(&format!("{line} {word}"), size) <= WIDTH - 2.0 * MARGIN;
        match lines.last_mut().filter(|line| has_room(line)) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}
