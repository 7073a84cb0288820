//! Moves point-wise layers above the reshapes and transposes that follow a convolution or dense layer, so that they
//! can be fused into it.

use std::collections::{HashMap, HashSet};

use super::graph::{Graph, Id};
use crate::problem::{Arithmetic, Layer, Op, View};

/// Bounds the work for each layer.
const MAX_VIEWS: usize = 16;

struct Hoister<'a> {
    graph: &'a mut Graph,
    /// The layers so far. One that has been moved leaves None.
    layers: Vec<Option<Layer<Id>>>,
    positions: HashMap<Id, usize>,
    /// The values that have more than one reader.
    shared: HashSet<Id>,
    /// The values that a convolution's epilogue might write.
    epilogues: HashSet<Id>,
}

/// A view to undo, and the sizes that doing so gives.
type Inverse = (View, Vec<usize>);

impl Graph {
    pub(super) fn hoist(&mut self) {
        let shared =
            (0..).zip(self.readers()).filter(|&(_, readers)| readers > 1).map(|(id, _)| id).collect();
        let (original, (layers, positions, epilogues)) =
            (std::mem::take(&mut self.layers), Default::default());
        let mut hoister = Hoister { graph: self, layers, positions, shared, epilogues };
        for layer in original {
            if hoister.hoist(&layer).is_none() {
                hoister.push(layer);
            }
        }
        self.layers = hoister.layers.into_iter().flatten().collect();
    }
}

impl Hoister<'_> {
    fn can_be_fused(&self, layer: &Layer<Id>) -> bool {
        use Arithmetic::{Add, Copy, Divide, Multiply, Subtract};
        let (graph, output) = (&self.graph, layer.output);
        let variables = Vec::from_iter(layer.inputs.iter().filter(|&&id| graph.constant(id).is_none()));
        let fits = match layer.op {
            Op::Map(Add) => true,
            Op::Map(Copy | Subtract | Multiply | Divide) => variables.len() == 1,
            _ => false,
        };
        fits && variables.iter().all(|&&id| graph.sizes(id) == graph.sizes(output))
            && layer.tensors().all(|&id| graph.integer(id).is_none())
    }

    fn is_open_epilogue(&self, id: Id) -> bool {
        self.epilogues.contains(&id) && !self.shared.contains(&id)
    }

    fn push(&mut self, layer: Layer<Id>) {
        let continues = layer.inputs.iter().any(|&id| self.is_open_epilogue(id)) && self.can_be_fused(&layer);
        // Nothing but a clamp can follow an activation.
        if matches!(layer.op, Op::Convolution(..)) || (continues && layer.is_plain()) {
            self.epilogues.insert(layer.output);
        }
        self.positions.insert(layer.output, self.layers.len());
        self.layers.push(Some(layer));
    }

    /// The views, from last to first, that lead from an epilogue to `id` and that nothing else reads.
    fn views_before(&self, mut id: Id) -> Option<Vec<Layer<Id>>> {
        let (mut views, dtype) = (Vec::new(), self.graph.values[id].dtype);
        while !self.is_open_epilogue(id) {
            let view = self.layers[*self.positions.get(&id)?].as_ref()?;
            let is_movable = matches!(view.op, Op::View(View::Reshape | View::Transpose(_)))
                && !self.shared.contains(&id)
                && self.graph.values[view.inputs[0]].dtype == dtype;
            (is_movable && views.len() < MAX_VIEWS).then_some(())?;
            id = view.inputs[0];
            views.push(view.clone());
        }
        Some(views)
    }

    /// Another operand of `layer`, as it would be before the views. None for a constant that would have to be copied.
    fn rearranged(&mut self, layer: &Layer<Id>, operand: Id, inverses: &[Inverse]) -> Option<Id> {
        if let Some(tensor) = self.graph.constant(operand) {
            let whole = tensor.layout.broadcast(self.graph.sizes(layer.output));
            let layout =
                inverses.iter().try_fold(whole, |layout, (view, sizes)| layout.viewed(view, sizes))?;
            let tensor = tensor.with(layout.without_repeats());
            return Some(self.graph.add_constant(tensor));
        }
        Some(inverses.iter().fold(operand, |input, (view, sizes)| {
            let output = self.graph.add_rearranged(input, sizes.clone());
            self.push(Layer::new(layer.name.clone(), Op::View(view.clone()), vec![input], output));
            output
        }))
    }

    fn hoist(&mut self, layer: &Layer<Id>) -> Option<()> {
        self.can_be_fused(layer).then_some(())?;
        let source_of = |views: &[Layer<Id>], id: Id| views.last().map_or(id, |first| first.inputs[0]);
        let chains = layer.inputs.iter().filter_map(|&id| Some((id, self.views_before(id)?)));
        let (moved, views) = chains.max_by_key(|(id, views)| self.positions[&source_of(views, *id)])?;
        let source = views.last()?.inputs[0];
        let inverse = |layer: &Layer<Id>| match &layer.op {
            Op::View(view) => Some((view.inverse()?, self.graph.sizes(layer.inputs[0]).to_vec())),
            _ => None,
        };
        let inverses = views.iter().map(inverse).collect::<Option<Vec<_>>>()?;
        let operand =
            |&id: &Id| if id == moved { Some(source) } else { self.rearranged(layer, id, &inverses) };
        let inputs = layer.inputs.iter().map(operand).collect::<Option<_>>()?;
        let mut value = self.graph.add_rearranged(layer.output, self.graph.sizes(source).to_vec());
        self.push(Layer { inputs, output: value, ..layer.clone() });
        for view in views.into_iter().rev() {
            self.layers[self.positions[&view.output]] = None;
            let output = if view.output == moved { layer.output } else { view.output };
            self.push(Layer { inputs: vec![value], output, ..view });
            value = output;
        }
        Some(())
    }
}
