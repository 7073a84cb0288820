//! A lowered network: its steps sorted into levels of independent ones, and its tensors' memory.

use std::iter::once_with;
use std::ops::Range;
use std::sync::Arc;

use super::graph::require;
use crate::backend::pages::prefer_huge_pages;
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::{ALIGNMENT, Array, require_range, upload_arrays};
use crate::plan::{Planner, SequencePlan};
use crate::problem::{Dtype, Integer, Op, Product, Step, Tensor};

/// A network, ready to be planned.
#[derive(Debug, Clone)]
pub struct Program {
    pub dtype: Dtype,
    /// Sorted by level. Each step is in the first level after all those that it waits for.
    pub steps: Arc<[Step]>,
    pub levels: Vec<Range<usize>>,
    /// For each step, the steps that write its inputs. A baseline that uses several streams waits for them.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only baselines read it"))]
    pub dependencies: Vec<Vec<usize>>,
    pub storages: Vec<Storage>,
    pub scratch_bytes: usize,
}

#[derive(Debug, Clone)]
pub struct Storage {
    pub bytes: usize,
    pub role: Role,
}

#[derive(Debug, Clone)]
pub enum Role {
    Input(usize),
    Output(usize),
    Constant(Tensor),
    /// At this byte offset in the scratch buffer.
    Scratch(usize),
}

/// A program's storages on a device.
pub struct Memory {
    pub storages: Vec<Buffer<u8>>,
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only the harness poisons it"))]
    pub scratch: Buffer<u8>,
}

impl Program {
    /// `steps` are in topological order. Tensors share scratch memory only if the program `runs_by_level`.
    pub(super) fn new(
        steps: Vec<(Step, Vec<usize>)>,
        storages: Vec<Storage>,
        dtype: Dtype,
        runs_by_level: bool,
    ) -> Result<Self> {
        for Storage { bytes, .. } in &storages {
            require!(*bytes <= u32::MAX as usize, "a tensor of {bytes} bytes is over the limit of 4 GiB");
        }
        let mut levels = Vec::with_capacity(steps.len());
        for (_, dependencies) in &steps {
            levels.push(dependencies.iter().map(|&earlier| levels[earlier] + 1).max().unwrap_or(0usize));
        }
        let (mut order, mut ranks) = (Vec::from_iter(0..steps.len()), vec![0; steps.len()]);
        order.sort_by_key(|&step| levels[step]);
        order.iter().enumerate().for_each(|(rank, &step)| ranks[step] = rank);
        let by_level = order.chunk_by(|&x, &y| levels[x] == levels[y]);
        let levels = by_level.map(|level| ranks[level[0]]..ranks[level[0]] + level.len()).collect();
        let renumbered = |&step: &usize| steps[step].1.iter().map(|&earlier| ranks[earlier]).collect();
        let dependencies = order.iter().map(renumbered).collect();
        let steps = order.iter().map(|&step| steps[step].0.clone()).collect();
        let mut program = Self { dtype, steps, levels, dependencies, storages, scratch_bytes: 0 };
        program.assign_scratch(runs_by_level);
        Ok(program)
    }

    /// Places the largest tensor first, each at the lowest offset that is free throughout its lifetime.
    fn assign_scratch(&mut self, runs_by_level: bool) {
        let mut lifetimes = vec![(usize::MAX, 0); self.storages.len()];
        for (level, steps) in self.levels.iter().enumerate() {
            for place in self.steps[steps.clone()].iter().flat_map(Step::tensors) {
                lifetimes[place.storage] = (lifetimes[place.storage].0.min(level), level);
            }
        }
        let mut by_size = Vec::from_iter(self.storages.iter_mut().zip(lifetimes));
        by_size.sort_by_key(|(storage, _)| std::cmp::Reverse(storage.bytes));
        // Sorted by offset.
        let mut taken = Vec::<(Range<usize>, (usize, usize))>::new();
        for (Storage { bytes, role }, (first, last)) in by_size {
            let Role::Scratch(start) = role else { continue };
            let overlaps = |(from, until)| !runs_by_level || (from <= last && first <= until);
            for (other, _) in taken.iter().filter(|&&(_, lifetime)| overlaps(lifetime)) {
                if other.start < *start + *bytes {
                    *start = other.end.next_multiple_of(ALIGNMENT).max(*start);
                }
            }
            let position = taken.partition_point(|(other, _)| other.start < *start);
            taken.insert(position, (*start..*start + *bytes, (first, last)));
            self.scratch_bytes = self.scratch_bytes.max(*start + *bytes);
        }
    }

    /// The GEMMs of each level that has any: each one's name, shape and declared type.
    pub fn products<'s>(&'s self) -> impl Iterator<Item = Vec<(&'s str, Product, Dtype)>> {
        let products = move |step: &'s Step| {
            let (products, narrow_type) = match (&step.op, step.output.sizes()) {
                (Op::Convolution(window, filters), sizes) => {
                    (vec![filters.product(window, sizes[0])], filters.narrow_type)
                }
                (Op::MatMul { .. }, [batch @ .., m, n]) => {
                    let k = step.inputs[1].sizes()[batch.len()];
                    (vec![Product::new(*m, *n, k).count(batch.iter().product())], None)
                }
                (Op::Opaque(products), _) => (products.clone(), None),
                _ => Default::default(),
            };
            products
                .into_iter()
                .map(move |product| (&step.name[..], product, narrow_type.unwrap_or(self.dtype)))
        };
        let levels = self.levels.iter().map(|level| self.steps[level.clone()].iter());
        levels.map(move |steps| Vec::from_iter(steps.flat_map(products))).filter(|level| !level.is_empty())
    }

    #[cfg(feature = "harness")]
    pub fn has_recurrence(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.op, Op::Recurrent(_)))
    }

    pub fn plan(&self, planner: &Planner) -> Result<SequencePlan> {
        planner.plan_steps(self.steps.clone(), &self.levels, self.dtype)
    }

    /// Like `plan`, with each node that cannot run planned as its GEMMs alone. Such a plan must not be bound.
    #[cfg(feature = "harness")]
    pub fn plan_to_list(&self, planner: &Planner) -> Result<SequencePlan> {
        use crate::problem::{Layout, Placement};
        let (mut steps, mut levels) = (Vec::new(), Vec::new());
        for level in &self.levels {
            let first = steps.len();
            for step in &self.steps[level.clone()] {
                let Op::Opaque(products) = &step.op else {
                    steps.push(step.clone());
                    continue;
                };
                steps.extend(products.iter().map(|&Product { m, n, k, count, .. }| {
                    let place = |[rows, columns]: [usize; 2]| Placement {
                        layout: Layout::dense(&[count, rows, columns]),
                        ..step.output
                    };
                    let [a, b, c] = [[m, k], [k, n], [m, n]].map(place);
                    Step::new(step.name.clone(), Op::MatMul { alpha: 1.0 }, vec![a, b], c)
                }));
            }
            levels.push(first..steps.len());
        }
        planner.plan_steps(steps.into(), &levels, self.dtype)
    }

    /// `inputs` and `outputs` have one buffer for each of the graph's.
    pub fn allocate(&self, queue: &Queue, inputs: &[Buffer<u8>], outputs: &[Buffer<u8>]) -> Result<Memory> {
        let constants =
            upload_arrays(queue, self.storages.iter().map(|storage| self.constant(storage)).collect())?;
        let scratch = Buffer::new(&queue.device, self.scratch_bytes)?;
        prefer_huge_pages(&scratch);
        let buffer = |(storage, constant): (&Storage, Buffer<u8>)| match storage.role {
            Role::Input(index) => Ok(inputs[index].clone()),
            Role::Output(index) => Ok(outputs[index].clone()),
            Role::Constant(_) => Ok(constant),
            Role::Scratch(start) => scratch.slice(start..start + storage.bytes),
        };
        let storages = self.storages.iter().zip(constants).map(buffer).collect::<Result<_>>()?;
        Ok(Memory { storages, scratch })
    }

    /// It is empty for any other storage than a constant's.
    fn constant<'s>(&self, storage: &'s Storage) -> Array<'s> {
        let (Role::Constant(tensor), dtype) = (&storage.role, self.dtype) else {
            return (0, Box::new(|_| Ok(())));
        };
        let write = move |to: &mut [u8]| {
            if tensor.is_integer {
                to.copy_from_slice(&tensor.to_stored(Some(Integer::I32), dtype));
                return Ok(());
            }
            require_range(once_with(|| tensor.largest()), dtype).map(|()| tensor.write(to, dtype))
        };
        let element_bytes = if tensor.is_integer { size_of::<i32>() } else { dtype.bytes() };
        (tensor.layout.len() * element_bytes, Box::new(write))
    }
}
