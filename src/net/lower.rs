//! Lowers a graph to steps. Concatenations and views copy nothing wherever their inputs can be written in place.

use std::collections::HashMap;

use super::graph::{Graph, Id};
use super::layouts::{ImageLayout, Preference};
use super::program::{Program, Role, Storage};
use crate::error::Result;
use crate::problem::{Dtype, Layer, Layout, Op, Placement, Step, View};

/// Where a value is, and the steps that wrote it.
#[derive(Clone)]
struct Placed {
    place: Placement,
    writers: Vec<usize>,
}

struct Placer<'a> {
    graph: &'a Graph,
    images: ImageLayout,
    dtype: Dtype,
    storages: Vec<Storage>,
    /// Each step, with the steps that it waits for.
    steps: Vec<(Step, Vec<usize>)>,
    /// Where a value should be written so that its readers need no copy.
    destinations: HashMap<Id, Placement>,
    preferences: HashMap<Id, Preference>,
    placed: HashMap<Id, Placed>,
    /// Values that were copied into the image layout for a convolution or pool.
    image_copies: HashMap<Id, Placed>,
}

impl Graph {
    /// The program's inputs and outputs are row-major and contiguous.
    pub fn lower(&self, images: ImageLayout, dtype: Dtype) -> Result<Program> {
        let (storages, steps, destinations, placed, image_copies) = Default::default();
        let preferences = self.preferences(images);
        let mut placer = Placer {
            graph: self,
            images,
            dtype,
            storages,
            steps,
            destinations,
            preferences,
            placed,
            image_copies,
        };
        for (index, &id) in self.inputs.iter().enumerate() {
            let place = placer.new_dense(id, Role::Input(index));
            placer.placed.insert(id, Placed { place, writers: Vec::new() });
        }
        let output = |(index, &id)| (id, placer.new_dense(id, Role::Output(index)));
        let outputs = Vec::from_iter(self.outputs.iter().enumerate().map(output));
        placer.choose_destinations(&outputs);
        self.layers.iter().for_each(|layer| placer.lower(layer));
        outputs.iter().for_each(|(id, place)| _ = placer.copy_to("output", *id, place));
        // A vendor's library runs branches on streams, not level by level, so its tensors cannot share memory.
        Program::new(placer.steps, placer.storages, dtype, images == ImageLayout::Vectorized)
    }
}

/// Whether a layer without a window can write its output so.
fn can_write(op: &Op, layout: &Layout, padding_channels: usize) -> bool {
    match op {
        Op::Map(_) | Op::Pad { .. } | Op::Gather { .. } | Op::Lrn(_) | Op::Concat(_) => true,
        Op::MatMul { .. } => padding_channels == 0 && layout.is_matrix(),
        _ => padding_channels == 0,
    }
}

/// Whether it also writes fast so: a reduced row should be contiguous, and a recurrence is row-major.
fn writes_well(op: &Op, layout: &Layout, padding_channels: usize) -> bool {
    let is_contiguous = |axis: usize| layout.strides[axis] == 1;
    can_write(op, layout, padding_channels)
        && match *op {
            Op::Softmax { axis, .. } => is_contiguous(axis),
            Op::LayerNorm { .. } => is_contiguous(layout.sizes.len() - 1),
            Op::Recurrent(_) => false,
            _ => true,
        }
}

impl Placer<'_> {
    fn new_storage(&mut self, id: Id, layout: Layout, padding_channels: usize, role: Role) -> Placement {
        let (storage, integer) = (self.storages.len(), self.graph.integer(id));
        let place = Placement { storage, layout, padding_channels, integer };
        self.storages.push(Storage { bytes: place.padded().len() * place.element_bytes(self.dtype), role });
        place
    }

    fn new_dense(&mut self, id: Id, role: Role) -> Placement {
        self.new_storage(id, Layout::dense(self.graph.sizes(id)), 0, role)
    }

    fn new_image(&mut self, id: Id) -> Placement {
        let (layout, padding_channels) = self.images.layout(self.graph.sizes(id), self.dtype);
        self.new_storage(id, layout, padding_channels, Role::Scratch(0))
    }

    /// Scratch memory in the value's preferred layout if that `fits`, and row-major if not.
    fn new_scratch(&mut self, id: Id, fits: impl Fn(&Layout, usize) -> bool) -> Placement {
        let sizes = self.graph.sizes(id);
        let preferred = self.preferences.get(&id).map(|preference| match preference {
            Preference::Image => self.images.layout(sizes, self.dtype),
            Preference::Order(layout) => (layout.clone(), 0),
        });
        let preferred = preferred.filter(|(layout, padding)| fits(layout, *padding));
        let (layout, padding_channels) = preferred.unwrap_or_else(|| (Layout::dense(sizes), 0));
        self.new_storage(id, layout, padding_channels, Role::Scratch(0))
    }

    /// Scratch memory for a copy of a reshape's input, which gives its output the preferred layout if any can.
    fn new_for_reshape(&mut self, input: Id, output: Id) -> Placement {
        let sizes = self.graph.sizes(input);
        let layout = self.preferences.get(&output).and_then(|preference| match preference {
            Preference::Image => self.images.without_padding(self.graph.sizes(output)).reshaped(sizes),
            Preference::Order(layout) => layout.reshaped(sizes),
        });
        self.new_storage(input, layout.unwrap_or_else(|| Layout::dense(sizes)), 0, Role::Scratch(0))
    }

    /// The place of each of a concatenation's inputs within `whole`.
    fn parts(&self, inputs: &[Id], axis: usize, whole: &Placement) -> Vec<(Id, Placement)> {
        let mut first = 0;
        let part = |&id: &Id| {
            let count = self.graph.sizes(id)[axis];
            first += count;
            (id, whole.narrowed(axis, first - count, count))
        };
        inputs.iter().map(part).collect()
    }

    /// Goes from the last layer to the first, so that a nested concatenation lies within the outer one.
    fn choose_destinations(&mut self, outputs: &[(Id, Placement)]) {
        let graph = self.graph;
        let ops: HashMap<_, _> =
            graph.layers.iter().flat_map(|layer| layer.outputs().map(|&id| (id, &layer.op))).collect();
        let (readers, is_library) = (graph.readers(), self.images != ImageLayout::Vectorized);
        let propose = |placer: &mut Self, (id, place): (Id, Placement)| {
            let is_writable = match ops.get(&id) {
                None | Some(Op::View(View::Slice { .. })) => false,
                // A library's convolution can be followed by a pass of our own, which writes to any layout.
                Some(Op::Convolution(window, filters)) if is_library && readers[id] == 1 => {
                    !filters.is_dense(window) || placer.images.is_image(&place, placer.dtype)
                }
                Some(op) if op.window().is_some() => placer.images.is_image(&place, placer.dtype),
                Some(op) => can_write(op, &place.layout, place.padding_channels),
            };
            if is_writable {
                placer.destinations.entry(id).or_insert(place);
            }
        };
        outputs.iter().for_each(|output| propose(self, output.clone()));
        for Layer { op, inputs, output, .. } in graph.layers.iter().rev() {
            match (op, self.destinations.get(output).cloned()) {
                (&Op::Concat(axis), destination) => {
                    let whole = destination.or_else(|| self.existing_concatenation(inputs, axis, *output));
                    let whole = whole.unwrap_or_else(|| self.new_scratch(*output, |_, _| true));
                    self.parts(inputs, axis, &whole).into_iter().for_each(|part| propose(self, part));
                    self.destinations.insert(*output, whole);
                }
                (Op::View(view), Some(destination)) => {
                    let layout = view
                        .inverse()
                        .and_then(|back| destination.layout.viewed(&back, graph.sizes(inputs[0])));
                    if let Some(layout) = layout {
                        propose(self, (inputs[0], Placement { layout, ..destination }));
                    }
                }
                _ => {}
            }
        }
    }

    /// Finds where a later concatenation already has these inputs side by side, as in DenseNet.
    fn existing_concatenation(&self, inputs: &[Id], axis: usize, output: Id) -> Option<Placement> {
        let (first, last) = (self.destinations.get(&inputs[0])?, self.destinations.get(inputs.last()?)?);
        let layout = first.layout.narrowed(axis, 0, self.graph.sizes(output)[axis]);
        let whole = Placement { layout, padding_channels: last.padding_channels, ..*first };
        let is_in_place = |(id, part): &(Id, Placement)| {
            self.destinations.get(id).is_some_and(|destination| destination.is_same_as(part))
        };
        self.parts(inputs, axis, &whole).iter().all(is_in_place).then_some(whole)
    }

    /// Where a value is. A constant gets its storage on first use.
    fn locate(&mut self, id: Id) -> Placed {
        if let Some(tensor) = self.graph.constant(id).filter(|_| !self.placed.contains_key(&id)) {
            let place = self.new_dense(id, Role::Constant(tensor.clone()));
            self.placed.insert(id, Placed { place, writers: Vec::new() });
        }
        self.placed[&id].clone()
    }

    fn emit(&mut self, layer: Layer<Placed>) -> Placed {
        let Layer { name, op, inputs, output: Placed { place, .. }, states, activation, clamp } = layer;
        let dependencies = inputs.iter().flat_map(|placed| placed.writers.clone()).collect();
        let [inputs, states] =
            [inputs, states].map(|tensors| tensors.into_iter().map(|placed| placed.place).collect());
        self.steps.push((
            Step { name, op, inputs, output: place.clone(), states, activation, clamp },
            dependencies,
        ));
        Placed { place, writers: vec![self.steps.len() - 1] }
    }

    /// Copies the value to `place`, unless it is there already.
    fn copy_to(&mut self, name: &str, id: Id, place: &Placement) -> Placed {
        let placed = self.locate(id);
        if placed.place.is_same_as(place) {
            return placed;
        }
        let output = Placed { place: place.clone(), writers: Vec::new() };
        self.emit(Layer::copy(format!("copy for {name}"), placed, output))
    }

    fn as_image(&mut self, name: &str, id: Id) -> Placed {
        let placed = self.image_copies.get(&id).cloned().unwrap_or_else(|| self.locate(id));
        if self.images.is_image(&placed.place, self.dtype) {
            return placed;
        }
        let place = self.new_image(id);
        let copy = self.copy_to(name, id, &place);
        self.image_copies.insert(id, copy.clone());
        copy
    }

    fn as_matrix(&mut self, name: &str, id: Id) -> Placed {
        let placed = self.locate(id);
        if placed.place.layout.is_matrix() {
            return placed;
        }
        let place = self.new_dense(id, Role::Scratch(0));
        self.copy_to(name, id, &place)
    }

    fn lower(
        &mut self,
        &Layer { ref name, ref op, ref inputs, output, ref states, activation, clamp }: &Layer<Id>,
    ) {
        let destination = self.destinations.get(&output).cloned();
        let placed = match op {
            Op::View(view) => {
                let (sizes, mut placed) = (self.graph.sizes(output), self.locate(inputs[0]));
                if placed.place.layout.viewed(view, sizes).is_none() {
                    let allows_view = |layout: &Layout| layout.viewed(view, sizes).is_some();
                    let wanted = self.destinations.get(&inputs[0]).filter(|place| allows_view(&place.layout));
                    let place = wanted.cloned();
                    let place = place.unwrap_or_else(|| self.new_for_reshape(inputs[0], output));
                    placed = self.copy_to(name, inputs[0], &place);
                }
                let layout = placed.place.layout.viewed(view, sizes).expect("the copy allows this view");
                Placed { place: Placement { layout, padding_channels: 0, ..placed.place }, ..placed }
            }
            &Op::Concat(axis) => {
                let place = destination.expect("every concatenation is given a destination");
                let parts = self.parts(inputs, axis, &place);
                let writers = parts.iter().flat_map(|(id, part)| self.copy_to(name, *id, part).writers);
                Placed { place, writers: writers.collect() }
            }
            _ => {
                let read = |&id: &Id| match op {
                    _ if op.window().is_some() => self.as_image(name, id),
                    Op::MatMul { .. } => self.as_matrix(name, id),
                    _ => self.locate(id),
                };
                let inputs = inputs.iter().map(read).collect();
                let writers = vec![self.steps.len()];
                let mut written = |&id: &Id| {
                    let place = self.destinations.get(&id).cloned().unwrap_or_else(|| match op {
                        _ if op.window().is_some() => self.new_image(id),
                        _ => self.new_scratch(id, |layout, padding| writes_well(op, layout, padding)),
                    });
                    let placed = Placed { place, writers: writers.clone() };
                    self.placed.insert(id, placed.clone());
                    placed
                };
                let (output, states) = (written(&output), states.iter().map(written).collect());
                self.emit(Layer {
                    name: name.clone(),
                    op: op.clone(),
                    inputs,
                    output,
                    states,
                    activation,
                    clamp,
                })
            }
        };
        self.placed.insert(output, placed);
    }
}
