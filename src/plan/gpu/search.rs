//! The GPU planner's search. It ranks every configuration on a sample of the group, scores the best few on the whole
//! group, and then lets each problem of a small group try other tiles and splits.

use std::cell::OnceCell;
use std::mem::replace;

use super::cost::{Kernel, TiledProblem};
use super::planner::{GpuPlanner, Pick};
use crate::plan::{Estimate, Plan, Problems, Shape, Split};

/// A group with no more problems than this is used whole.
const SAMPLE_SIZE: usize = 21;
const MAX_REFINED_PROBLEMS: usize = 10;
/// Candidates are scored on the whole group until the total of problems scored reaches about this.
const EXACT_PROBLEMS: usize = 384;
/// A refinement must gain this fraction of the time. Any smaller gain is within the model's error.
const MIN_GAIN: f32 = 0.02;
/// In a group larger than this, splitting stops at the first split that is slower than the one before.
const LARGE_GROUP: usize = 128;
const MIN_SLICE_K: u32 = 64;
/// Splitting stops when the split products alone fill the GPU this many times. That also bounds scratch.
const MAX_SPLIT_ROUNDS: f32 = 4.0;

/// A configuration: a kernel, the largest tile that any problem may take, and the largest K of a split-K slice.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub kernel: &'a Kernel,
    pub largest: usize,
    pub max_slice_k: u32,
    sample_us: f32,
}

/// Problems, each weighted by how many of the group it represents.
type Sample = Vec<(Shape, f32)>;

impl Candidate<'_> {
    fn picks(&self, problems: &Problems) -> impl Iterator<Item = Pick> {
        problems.shapes().map(|shape| {
            (self.kernel.shrink_tile(self.largest, shape), Split::with_max_k(shape, self.max_slice_k))
        })
    }
}

impl Problems {
    fn whole(&self) -> Sample {
        self.shapes().map(|&shape| (shape, 1.0)).collect()
    }

    /// The problem with the largest K, which bounds the latency, and others drawn in proportion to their rough cost.
    /// They are drawn at even intervals, so that every range of K is represented.
    fn sample(&self) -> Sample {
        if self.list.len() <= SAMPLE_SIZE {
            return self.whole();
        }
        let size = |shape: &Shape| {
            let [m, n, k, count] = [shape.m, shape.n, shape.k, shape.count].map(f64::from);
            count * (m + 32.0) * (n + 32.0) * (k + 64.0)
        };
        let interval = self.shapes().skip(1).map(size).sum::<f64>() / (SAMPLE_SIZE - 1) as f64;
        let (mut sample, mut gathered) = (vec![(self.list[0].1, 1.0)], interval / 2.0);
        for shape in self.shapes().skip(1) {
            let size = size(shape);
            gathered += size.min(interval);
            if gathered >= interval {
                gathered -= interval;
                sample.push((*shape, (interval / size).max(1.0) as f32));
            }
        }
        sample
    }
}

/// The limits on a slice's K to try: first unsplit, and then ever smaller.
fn slice_limits(sample: &Sample) -> impl Iterator<Item = u32> {
    let max_k = sample.first().map_or(0, |(shape, _)| shape.k);
    let slices = std::iter::successors(Some(2u32), |slices| Some(slices + (slices / 6).max(1)));
    let split = slices.map(move |slices| max_k.div_ceil(slices)).take_while(|&limit| limit >= MIN_SLICE_K);
    [max_k].into_iter().chain(split)
}

/// The state of scoring candidates on a sample. A launch's floor is its time without latency, which is a lower bound.
struct Ranking<'a> {
    sample: Sample,
    bytes: f32,
    cus: u32,
    is_quick: bool,
    is_large_group: bool,
    /// Each limit on a slice's K, with the splits that it gives the sample. Those are computed on first use.
    slice_limits: Vec<(u32, OnceCell<Vec<Split>>)>,
    /// The sample's problems on the tiles that are being scored.
    tiled: Vec<TiledProblem>,
    candidates: Vec<Candidate<'a>>,
    best_us: f32,
}

impl<'a> Ranking<'a> {
    fn new(problems: &Problems, cus: u32, is_quick: bool) -> Self {
        let sample = if is_quick { problems.sample() } else { problems.whole() };
        let slice_limits = slice_limits(&sample).map(|limit| (limit, OnceCell::new())).collect();
        Self {
            sample,
            bytes: problems.bytes,
            cus,
            is_quick,
            is_large_group: problems.list.len() > LARGE_GROUP,
            slice_limits,
            tiled: Vec::new(),
            candidates: Vec::with_capacity(256),
            best_us: f32::INFINITY,
        }
    }

    fn rules_out(&self, floor: f32) -> bool {
        self.is_quick && floor > self.best_us
    }

    /// Adds the candidates with this largest tile, from unsplit to most split. Returns the unsplit one's floor, if any.
    fn add(&mut self, kernel: &'a Kernel, largest: usize) -> Option<f32> {
        self.tiled.clear();
        self.tiled.extend(
            self.sample
                .iter()
                .map(|(shape, _)| kernel.tile_problem(kernel.shrink_tile(largest, shape), shape)),
        );
        // If no product takes this tile, a smaller one gives the same launch.
        if largest > 0 && self.tiled.iter().all(|tiled| tiled.option < largest) {
            return None;
        }
        let (mut unsplit_floor, mut previous_us) = (None, f32::INFINITY);
        for &(max_slice_k, ref splits) in &self.slice_limits {
            let splits = splits.get_or_init(|| {
                self.sample.iter().map(|(shape, _)| Split::with_max_k(shape, max_slice_k)).collect()
            });
            let Some((time, floor)) = self.score(kernel, largest, splits) else { break };
            self.candidates.push(Candidate { kernel, largest, max_slice_k, sample_us: time });
            self.best_us = self.best_us.min(time);
            unsplit_floor.get_or_insert(floor);
            let is_slower = time > replace(&mut previous_us, time);
            // Splitting further only raises the floor.
            if self.rules_out(floor) || (self.is_quick && self.is_large_group && is_slower) {
                break;
            }
        }
        unsplit_floor
    }

    /// A launch's time and its floor. None if it is split too far.
    fn score(&self, kernel: &Kernel, largest: usize, splits: &[Split]) -> Option<(f32, f32)> {
        let (mut split_blocks, mut all_work) = (0.0, 0.0);
        let costs = self.tiled.iter().zip(splits).zip(&self.sample).map(|((tiled, &split), &(_, weight))| {
            let cost = kernel.cost(tiled, split, weight);
            split_blocks += f32::from(split.slices > 1) * cost.blocks;
            all_work += cost.all_work();
            cost
        });
        let Estimate { time, start, traffic, .. } = kernel.estimate(largest, self.bytes, costs);
        let work = all_work / self.cus as f32;
        let floor = start + (work * work + traffic * traffic).sqrt();
        (split_blocks <= MAX_SPLIT_ROUNDS * kernel.slots(largest) as f32).then_some((time, floor))
    }
}

impl GpuPlanner {
    pub(super) fn search(&self, problems: &Problems) -> Option<Plan> {
        let is_small = problems.list.len() <= MAX_REFINED_PROBLEMS;
        // A small group was ranked exactly, but for the order of its blocks.
        let wanted = if is_small { 8 } else { (EXACT_PROBLEMS / problems.list.len()).max(1) };
        let (mut best, mut scored) = (None::<(Candidate, Plan)>, 0);
        for candidate in self.rank(problems, true) {
            let best_us = best.as_ref().map_or(f32::INFINITY, |(_, plan)| plan.estimate.time);
            // One more is scored if the sample's estimates for those before it were too optimistic.
            if scored >= wanted + usize::from(candidate.sample_us < best_us) {
                break;
            }
            let Some(plan) = self.build(&candidate, problems) else { continue };
            scored += 1;
            if plan.estimate.time < best_us {
                best = Some((candidate, plan));
            }
        }
        let (candidate, plan) = best?;
        Some(if is_small && problems.list.len() > 1 { self.refine(&candidate, problems, plan) } else { plan })
    }

    /// Every candidate that one launch can do, unrefined.
    #[cfg(feature = "harness")]
    pub(super) fn all_tiled(&self, problems: &Problems) -> impl Iterator<Item = Plan> {
        self.all_candidates(problems)
            .into_iter()
            .filter_map(move |candidate| self.build(&candidate, problems))
    }

    pub(super) fn all_candidates(&self, problems: &Problems) -> Vec<Candidate<'_>> {
        self.rank(problems, false)
    }

    fn build(&self, candidate: &Candidate, problems: &Problems) -> Option<Plan> {
        self.assemble(candidate.kernel, problems, candidate.picks(problems))
    }

    /// Fastest first. A quick ranking uses a sample, and leaves out launches that are unlikely to win.
    fn rank(&self, problems: &Problems, is_quick: bool) -> Vec<Candidate<'_>> {
        let mut ranking = Ranking::new(problems, self.arch.cus, is_quick);
        // Large tiles come first, since they are the likelier to rule others out.
        for sizes in self.tiled_kernels(problems).chunk_by(|x, y| x.entry.name == y.entry.name).rev() {
            // Each tile's unsplit floor at the previous block size. It is a lower bound, since larger blocks add work.
            let mut floors = Vec::new();
            for kernel in sizes {
                floors.resize(kernel.options.len(), 0.0);
                for largest in (0..kernel.options.len()).rev() {
                    if ranking.rules_out(floors[largest]) {
                        continue;
                    }
                    let Some(floor) = ranking.add(kernel, largest) else { continue };
                    // Once smaller tiles have begun to raise the floor, they go on doing so.
                    let is_rising =
                        floors.get(largest + 1).is_some_and(|&larger| 0.0 < larger && larger < floor);
                    floors[if is_rising { 0 } else { largest }..=largest].fill(floor);
                }
            }
        }
        ranking.candidates.sort_unstable_by_key(|candidate| candidate.sample_us.to_bits());
        ranking.candidates
    }

    fn refine(&self, candidate: &Candidate, problems: &Problems, mut best: Plan) -> Plan {
        let kernel = candidate.kernel;
        let mut picks: Vec<_> = candidate.picks(problems).collect();
        for (index, shape) in problems.shapes().enumerate() {
            let (option, split) = picks[index];
            let tiles =
                (0..kernel.options.len()).filter(|&other| other != option).map(|other| (other, split));
            let slices = [split.slices - 1, split.slices + 1].map(|slices| Split::into_slices(shape, slices));
            let is_worth_trying = |other: &Split| *other != split && other.slice_k >= MIN_SLICE_K;
            for pick in tiles.chain(slices.into_iter().filter(is_worth_trying).map(|other| (option, other))) {
                let kept = replace(&mut picks[index], pick);
                let is_better = |plan: &Plan| plan.estimate.time < (1.0 - MIN_GAIN) * best.estimate.time;
                match self.assemble(kernel, problems, picks.iter().copied()).filter(is_better) {
                    Some(plan) => best = plan,
                    None => picks[index] = kept,
                }
            }
        }
        best
    }
}
