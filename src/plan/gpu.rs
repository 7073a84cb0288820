//! The planner for GPUs: its kernels, and from a tile and a split for each product to a launch.

use std::sync::OnceLock;

use super::cost::{Kernel, RunCost};
use super::planner::Tiler;
use super::tiling::{Edges, Sharing, Split};
use super::{Choice, Plan, PlannedRun, Problems, Rule, Shape, constants, fastest, too_large};
use crate::arch::{Arch, GpuArch, Precision};
use crate::error::{Error, Result};
use crate::kernels::{self, Entry, Loop, Tile, convolving_entries, skinny_entry, tiled_entries};

/// Plans for one GPU. It holds all that does not depend on the group.
pub struct GpuPlanner {
    pub(super) arch: GpuArch,
    edges: Edges,
    /// By precision.
    pub(super) kernels: [OnceLock<Kernels>; Precision::ALL.len()],
}

pub(super) struct Kernels {
    /// Every entry point, at every block size that it can be launched with.
    pub tiled: Vec<Kernel>,
    pub convolving: Vec<Kernel>,
    pub thin: Kernel,
}

/// One problem's tile, among a kernel's offers, and its split.
pub(super) type Pick = (usize, Split);

impl GpuPlanner {
    pub fn new(arch: &GpuArch) -> Self {
        Self::with_edges(arch, Edges::Shrink)
    }

    pub(super) fn with_edges(arch: &GpuArch, edges: Edges) -> Self {
        Self { arch: *arch, edges, kernels: Default::default() }
    }

    pub(super) fn kernels(&self, precision: Precision) -> &Kernels {
        let arch = &self.arch;
        let at_each_size = |entry: &'static Entry| {
            let (usage, costs) = (kernels::usage(arch, entry), constants::costs(arch, entry));
            entry
                .block_waves(arch.family)
                .map(move |waves| Kernel::new(arch, entry, usage, waves, costs, self.edges))
        };
        self.kernels[precision as usize].get_or_init(|| Kernels {
            tiled: tiled_entries(arch.family, precision).iter().flat_map(at_each_size).collect(),
            convolving: convolving_entries(arch.family, precision).iter().flat_map(at_each_size).collect(),
            thin: at_each_size(skinny_entry(precision)).next().expect("it has one size"),
        })
    }

    pub(super) fn tiled_kernels(&self, problems: &Problems) -> &[Kernel] {
        let kernels = self.kernels(problems.precision);
        if problems.convolves { &kernels.convolving } else { &kernels.tiled }
    }

    /// None where one launch cannot do it so.
    pub(super) fn assemble(
        &self,
        kernel: &Kernel,
        problems: &Problems,
        picks: impl IntoIterator<Item = Pick>,
    ) -> Option<Plan> {
        let (k_tile, element_bytes) =
            (kernel.entry.k_tile(self.arch.family), problems.precision.element_bytes());
        let (mut largest, mut costed) = (0, Vec::with_capacity(problems.list.len()));
        for (&(index, shape), (offer, split)) in problems.list.iter().zip(picks) {
            let (block, tiles) = (kernel.offers[offer].block, kernel.offers[offer].tiles(&shape));
            let blocks = u32::try_from(tiles.checked_mul(split.slices.into())?).ok()?;
            shape.can_be_addressed(block.size(), k_tile, element_bytes).then_some(())?;
            largest = largest.max(offer);
            let (cost, sharing) = (kernel.cost(&kernel.load(offer, &shape), split, 1.0), Sharing::default());
            costed.push((
                PlannedRun { index, shape, block, sharing, split, blocks, latency: cost.latency },
                cost,
            ));
        }
        self.put_in_order(kernel, largest, problems, &costed)
    }

    /// None if the launch would have too many blocks.
    pub(super) fn put_in_order(
        &self,
        kernel: &Kernel,
        largest: usize,
        problems: &Problems,
        costed: &[(PlannedRun, RunCost)],
    ) -> Option<Plan> {
        // The bits of positive floats sort as their values do.
        let key =
            |(place, (run, _)): (u64, &(PlannedRun, _))| u64::from(!run.latency.to_bits()) << 32 | place;
        let mut order: Vec<_> = (0..).zip(costed).map(key).collect();
        order.sort_unstable();
        let in_order = || order.iter().map(|&key| &costed[key as u32 as usize]);
        let blocks: u64 = costed.iter().map(|(run, _)| u64::from(run.blocks)).sum();
        (blocks <= self.arch.most_blocks(kernel.threads)).then(|| Plan {
            arch: Arch::Gpu(self.arch),
            element: problems.element,
            entry: kernel.entry,
            threads: kernel.threads,
            lds_bytes: kernel.offers[largest].lds_bytes,
            residency: Some(kernel.offers[largest].residency),
            group: problems.group.clone(),
            experts: None,
            bytes: problems.bytes,
            estimate: kernel.estimate(largest, problems.bytes, in_order().map(|&(_, cost)| cost)),
            runs: in_order().map(|&(run, _)| run).collect(),
        })
    }
}

impl Tiler for GpuPlanner {
    fn best(&self, problems: &Problems) -> Option<Plan> {
        let tiled = self.best_tiled(problems);
        let thin = self.skinny_candidates(problems, tiled.is_none());
        fastest(tiled.into_iter().chain(thin))
    }

    fn best_tiled(&self, problems: &Problems) -> Option<Plan> {
        self.search(problems)
    }

    fn by_rule(&self, rule: Rule, problems: &Problems) -> Result<Plan> {
        let plan = match rule {
            Rule::Tile(kind) => {
                let lacking =
                    || Error::Unsupported(format!("{} has no tile {kind} for this group", self.arch.name));
                return self.on_one_tile(problems, |own| own == kind).ok_or_else(lacking);
            }
            Rule::Threshold => self.under_threshold(problems),
            _ => self.on_one_tile(problems, |_| true),
        };
        plan.ok_or_else(|| too_large(&Arch::Gpu(self.arch)))
    }

    /// None of them is refined.
    fn candidates(&self, problems: &Problems) -> Vec<Plan> {
        let tiled: Vec<_> = self.all_tiled(problems).collect();
        [self.skinny_candidates(problems, tiled.is_empty()), tiled].concat()
    }

    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan> {
        let plans = self.all_candidates(expected).into_iter().filter_map(|candidate| {
            let pick = (candidate.largest, Split::at_depth(&whole.list[0].1, candidate.most_slice_k));
            let estimate = self.assemble(candidate.kernel, expected, std::iter::repeat(pick))?.estimate;
            Some(Plan { estimate, ..self.assemble(candidate.kernel, whole, [pick])? })
        });
        plans.collect()
    }

    fn restore(&self, problems: &Problems, choice: &Choice) -> Option<Plan> {
        let kernels = self.kernels(problems.precision);
        if choice.kernel == kernels.thin.entry.name {
            return self
                .on_threads(problems, |index, _| choice.tilings.get(index).map_or(1, |tiling| tiling[2]));
        }
        let kernel = kernels
            .tiled
            .iter()
            .find(|own| own.entry.name == choice.kernel && own.threads == choice.threads)?;
        let pick = |(index, shape): &(usize, Shape)| {
            let &[rows, cols, parts] = choice.tilings.get(*index)?;
            let offer = kernel.offers.iter().position(|offer| offer.block.size() == Tile { rows, cols })?;
            Some((offer, Split::into_slices(shape, parts)))
        };
        let picks: Option<Vec<_>> = problems.list.iter().map(pick).collect();
        self.assemble(kernel, problems, picks?)
    }

    fn reasons(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        if plan.entry.main_loop == Loop::Skinny {
            self.why_skinny(problems, plan)
        } else {
            self.why_tiled(problems, plan)
        }
    }
}
