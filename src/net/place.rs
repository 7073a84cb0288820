//! From a graph to steps. Concatenations and views move nothing wherever their parts can be written in place.

use std::collections::HashMap;

use super::graph::{Graph, Id};
use super::memory::{Program, Role, Storage};
use crate::error::Result;
use crate::problem::{Dtype, Layer, Layout, Op, Place, Step, View};

/// How the layers that have a window want their images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Ours: channels last, in whole pieces, and pixels any distance apart.
    Pieces,
    /// The vendors' libraries': with no gaps.
    Packed { is_channels_last: bool },
}

impl Style {
    /// An image's, if it has the rank of one, and its spare channels.
    pub fn layout(self, sizes: &[usize], dtype: Dtype) -> (Layout, usize) {
        let spare = match self {
            _ if !(2..=4).contains(&sizes.len()) => None,
            Self::Pieces => Some(sizes[1].next_multiple_of(dtype.piece()) - sizes[1]),
            Self::Packed { is_channels_last } => is_channels_last.then_some(0),
        };
        spare.map_or((Layout::dense(sizes), 0), |spare| {
            (Layout::channels_last(sizes, sizes[1] + spare), spare)
        })
    }

    pub fn is_image(self, place: &Place, dtype: Dtype) -> bool {
        let Place { layout, .. } = place;
        match self {
            Self::Pieces => place.pixel_stride(dtype.piece()).is_some(),
            Self::Packed { .. } => {
                layout.has_strides_of(&self.layout(&layout.sizes, dtype).0)
                    && (layout.offset as usize).is_multiple_of(dtype.piece())
            }
        }
    }
}

/// Where a value is, and the steps that wrote it.
#[derive(Clone)]
struct Held {
    place: Place,
    writers: Vec<usize>,
}

struct Placer<'a> {
    graph: &'a Graph,
    style: Style,
    dtype: Dtype,
    storages: Vec<Storage>,
    /// Each with the steps that it waits for.
    steps: Vec<(Step, Vec<usize>)>,
    /// Where a value's readers would like it to be written.
    homes: HashMap<Id, Place>,
    held: HashMap<Id, Held>,
    /// Copies that were made for a window to read.
    images: HashMap<Id, Held>,
}

impl Graph {
    /// Its inputs and outputs are row-major, with no gaps.
    pub fn lower(&self, style: Style, dtype: Dtype) -> Result<Program> {
        let (storages, steps, homes, held, images) = Default::default();
        let mut placer = Placer { graph: self, style, dtype, storages, steps, homes, held, images };
        for (index, &id) in self.inputs.iter().enumerate() {
            let place = placer.dense(id, Role::Input(index));
            placer.held.insert(id, Held { place, writers: Vec::new() });
        }
        let outputs =
            self.outputs.iter().enumerate().map(|(index, &id)| (id, placer.dense(id, Role::Output(index))));
        let outputs = Vec::from_iter(outputs);
        placer.find_homes(&outputs);
        self.layers.iter().for_each(|layer| placer.lower(layer));
        outputs.iter().for_each(|(id, place)| _ = placer.deliver("output", *id, place));
        Program::new(placer.steps, placer.storages, style, dtype)
    }
}

impl Placer<'_> {
    fn store(&mut self, layout: Layout, spare: usize, role: Role) -> Place {
        let place = Place { storage: self.storages.len(), layout, spare };
        self.storages.push(Storage { bytes: place.padded().len() * self.dtype.bytes(), role });
        place
    }

    fn dense(&mut self, id: Id, role: Role) -> Place {
        self.store(Layout::dense(self.graph.sizes(id)), 0, role)
    }

    fn fresh(&mut self, id: Id) -> Place {
        let (layout, spare) = self.style.layout(self.graph.sizes(id), self.dtype);
        self.store(layout, spare, Role::Scratch(0))
    }

    fn parts(&self, inputs: &[Id], axis: usize, whole: &Place) -> Vec<(Id, Place)> {
        let mut first = 0;
        let part = |&id: &Id| {
            let count = self.graph.sizes(id)[axis];
            first += count;
            (id, whole.part(axis, first - count, count))
        };
        inputs.iter().map(part).collect()
    }

    /// From the last layer to the first, so that a concatenation within another lies within its memory.
    fn find_homes(&mut self, outputs: &[(Id, Place)]) {
        let graph = self.graph;
        let ops: HashMap<_, _> =
            graph.layers.iter().flat_map(|layer| layer.outputs().map(|&id| (id, &layer.op))).collect();
        let readers = graph.readers();
        let offer = |placer: &mut Self, (id, place): (Id, Place)| {
            let can_write = match ops.get(&id) {
                None | Some(Op::View(View::Slice { .. })) => false,
                Some(Op::Softmax { .. } | Op::Recur(_) | Op::View(_)) => place.spare == 0,
                // A library's convolution is followed by a pass of ours, if need be, which writes anywhere.
                Some(Op::Convolution(window, filters))
                    if placer.style != Style::Pieces && readers[id] == 1 && !filters.is_dense(window) =>
                {
                    true
                }
                Some(op) => op.window().is_none() || placer.style.is_image(&place, placer.dtype),
            };
            if can_write {
                placer.homes.entry(id).or_insert(place);
            }
        };
        outputs.iter().for_each(|output| offer(self, output.clone()));
        for Layer { op, inputs, output, .. } in graph.layers.iter().rev() {
            match (op, self.homes.get(output).cloned()) {
                (&Op::Concat(axis), home) => {
                    let whole = home.or_else(|| self.already_joined(inputs, axis, *output));
                    let whole = whole.unwrap_or_else(|| self.fresh(*output));
                    self.parts(inputs, axis, &whole).into_iter().for_each(|part| offer(self, part));
                    self.homes.insert(*output, whole);
                }
                (Op::View(view), Some(home)) => {
                    let layout = match view {
                        View::Transpose(order) => {
                            let mut back = Vec::from_iter(0..order.len());
                            back.sort_by_key(|&axis| order[axis]);
                            Some(home.layout.permuted(&back))
                        }
                        _ => home.layout.reshaped(graph.sizes(inputs[0])),
                    };
                    layout.into_iter().for_each(|layout| offer(self, (inputs[0], Place { layout, ..home })));
                }
                _ => {}
            }
        }
    }

    /// Where a later concatenation has put the same parts side by side, as each of DenseNet's does.
    fn already_joined(&self, inputs: &[Id], axis: usize, output: Id) -> Option<Place> {
        let (first, last) = (self.homes.get(&inputs[0])?, self.homes.get(inputs.last()?)?);
        let layout = first.layout.narrowed(axis, 0, self.graph.sizes(output)[axis]);
        let whole = Place { storage: first.storage, layout, spare: last.spare };
        let is_home = |(id, part): &(Id, Place)| self.homes.get(id).is_some_and(|home| home.is_same_as(part));
        self.parts(inputs, axis, &whole).iter().all(is_home).then_some(whole)
    }

    fn hold(&mut self, id: Id) -> Held {
        if let Some(tensor) = self.graph.constant(id).filter(|_| !self.held.contains_key(&id)) {
            let place = self.dense(id, Role::Constant(tensor.clone()));
            self.held.insert(id, Held { place, writers: Vec::new() });
        }
        self.held[&id].clone()
    }

    fn emit(&mut self, layer: Layer<Held>) -> Held {
        let Layer { name, op, inputs, output: Held { place, .. }, states, clamp } = layer;
        let after = inputs.iter().flat_map(|held| held.writers.clone()).collect();
        let [inputs, states] = [inputs, states].map(|all| all.into_iter().map(|held| held.place).collect());
        self.steps.push((Step { name, op, inputs, output: place.clone(), states, clamp }, after));
        Held { place, writers: vec![self.steps.len() - 1] }
    }

    /// Copies the value there, unless there it is.
    fn deliver(&mut self, name: &str, id: Id, place: &Place) -> Held {
        let held = self.hold(id);
        if held.place.is_same_as(place) {
            return held;
        }
        let output = Held { place: place.clone(), writers: Vec::new() };
        self.emit(Layer::copy(format!("copy for {name}"), held, output))
    }

    fn as_image(&mut self, name: &str, id: Id) -> Held {
        let held = self.images.get(&id).cloned().unwrap_or_else(|| self.hold(id));
        if self.style.is_image(&held.place, self.dtype) {
            return held;
        }
        let place = self.fresh(id);
        let copy = self.deliver(name, id, &place);
        self.images.insert(id, copy.clone());
        copy
    }

    fn lower(&mut self, &Layer { ref name, ref op, ref inputs, output, ref states, clamp }: &Layer<Id>) {
        let home = self.homes.get(&output).cloned();
        let held = match op {
            Op::View(view) => {
                let (sizes, mut held) = (self.graph.sizes(output), self.hold(inputs[0]));
                if held.place.layout.viewed(view, sizes).is_none() {
                    let wanted =
                        self.homes.get(&inputs[0]).filter(|own| own.layout.viewed(view, sizes).is_some());
                    let place = wanted.cloned().unwrap_or_else(|| self.dense(inputs[0], Role::Scratch(0)));
                    held = self.deliver(name, inputs[0], &place);
                }
                let layout = held.place.layout.viewed(view, sizes).expect("it was copied to where it can be");
                Held { place: Place { layout, spare: 0, ..held.place }, ..held }
            }
            &Op::Concat(axis) => {
                let place = home.expect("each concatenation has one");
                let parts = self.parts(inputs, axis, &place);
                Held {
                    writers: parts
                        .iter()
                        .flat_map(|(id, part)| self.deliver(name, *id, part).writers)
                        .collect(),
                    place,
                }
            }
            _ => {
                let read =
                    |&id: &Id| if op.window().is_some() { self.as_image(name, id) } else { self.hold(id) };
                let inputs = inputs.iter().map(read).collect();
                let writers = vec![self.steps.len()];
                let mut written = |&id: &Id| {
                    let place = self.homes.get(&id).cloned().unwrap_or_else(|| match op {
                        Op::Softmax { .. } | Op::Recur(_) => self.dense(id, Role::Scratch(0)),
                        _ => self.fresh(id),
                    });
                    self.held.entry(id).insert_entry(Held { place, writers: writers.clone() }).get().clone()
                };
                let (output, states) = (written(&output), states.iter().map(written).collect());
                self.emit(Layer { name: name.clone(), op: op.clone(), inputs, output, states, clamp })
            }
        };
        self.held.insert(output, held);
    }
}
