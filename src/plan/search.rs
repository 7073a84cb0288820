//! The planner's own rule: rank every way to launch on a sketch of the group, score the best few on all of it,
//! then let each product try a tile and a split of its own.

use std::cell::OnceCell;
use std::mem::replace;

use super::cost::{Estimate, Kernel, Load};
use super::shape::Shape;
use super::tiling::Split;
use super::{GpuPlanner, Pick, Plan, Problems};

/// A group with no more problems than this is its own sketch.
const SKETCH: usize = 21;
const MOST_REFINED: usize = 10;
/// Candidates are scored on the whole group until about this many problems have been.
const EXACT_PROBLEMS: usize = 384;
/// The model's errors are larger than any smaller gain.
const LEAST_GAIN: f32 = 0.02;
/// Past this many problems, splitting stops at the first step that loses.
const CROWD: usize = 128;
const SHALLOWEST_PART: u32 = 64;
/// Splitting stops when the split products alone fill the GPU this many times. That also bounds scratch.
const MOST_SPLIT_ROUNDS: f32 = 4.0;

/// A kernel, the largest tile that any product may take, and the deepest part of k.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub kernel: &'a Kernel,
    pub largest: usize,
    pub most_slice_k: u32,
    sketched_us: f32,
}

/// Problems, each with how many like it it stands for.
type Sketch = Vec<(Shape, f32)>;

impl Candidate<'_> {
    fn picks(&self, problems: &Problems) -> impl Iterator<Item = Pick> {
        problems
            .shapes()
            .map(|shape| (self.kernel.shrunk(self.largest, shape), Split::at_depth(shape, self.most_slice_k)))
    }
}

impl Problems {
    fn whole(&self) -> Sketch {
        self.shapes().map(|&shape| (shape, 1.0)).collect()
    }

    /// The deepest problem, which bounds the latency, and others drawn in proportion to their rough cost. They are
    /// drawn at even steps, so that every range of depth has its share.
    fn sketch(&self) -> Sketch {
        if self.list.len() <= SKETCH {
            return self.whole();
        }
        let size = |shape: &Shape| {
            let [m, n, k, count] = [shape.m, shape.n, shape.k, shape.count].map(f64::from);
            count * (m + 32.0) * (n + 32.0) * (k + 64.0)
        };
        let step = self.shapes().skip(1).map(size).sum::<f64>() / (SKETCH - 1) as f64;
        let (mut sketch, mut gathered) = (vec![(self.list[0].1, 1.0)], step / 2.0);
        for shape in self.shapes().skip(1) {
            let size = size(shape);
            gathered += size.min(step);
            if gathered >= step {
                gathered -= step;
                sketch.push((*shape, (step / size).max(1.0) as f32));
            }
        }
        sketch
    }
}

/// The whole of k, then ever shallower parts.
fn depths(sketch: &Sketch) -> impl Iterator<Item = u32> {
    let deepest = sketch.first().map_or(0, |(shape, _)| shape.k);
    let parts = std::iter::successors(Some(2u32), |parts| Some(parts + (parts / 6).max(1)));
    let split = parts.map(move |parts| deepest.div_ceil(parts)).take_while(|&depth| depth >= SHALLOWEST_PART);
    [deepest].into_iter().chain(split)
}

/// Candidates as they are scored on a sketch. A launch's floor is its time if it had no latency.
struct Ranking<'a> {
    sketch: Sketch,
    bytes: f32,
    units: u32,
    is_quick: bool,
    is_crowded: bool,
    /// Each with how it splits the sketch's problems, once a candidate has come that far.
    depths: Vec<(u32, OnceCell<Vec<Split>>)>,
    /// Of the sketch's problems, on the tiles in hand.
    loads: Vec<Load>,
    entered: Vec<Candidate<'a>>,
    best_us: f32,
}

impl<'a> Ranking<'a> {
    fn new(problems: &Problems, units: u32, is_quick: bool) -> Self {
        let sketch = if is_quick { problems.sketch() } else { problems.whole() };
        let depths = depths(&sketch).map(|depth| (depth, OnceCell::new())).collect();
        Self {
            sketch,
            bytes: problems.bytes,
            units,
            is_quick,
            is_crowded: problems.list.len() > CROWD,
            depths,
            loads: Vec::new(),
            entered: Vec::with_capacity(256),
            best_us: f32::INFINITY,
        }
    }

    fn rules_out(&self, floor: f32) -> bool {
        self.is_quick && floor > self.best_us
    }

    /// Enters the launches with this largest tile, from the unsplit one on. Returns that one's floor, if it was entered.
    fn enter(&mut self, kernel: &'a Kernel, largest: usize) -> Option<f32> {
        self.loads.clear();
        self.loads
            .extend(self.sketch.iter().map(|(shape, _)| kernel.load(kernel.shrunk(largest, shape), shape)));
        // If no product takes this tile, a smaller one gives the same launch.
        if largest > 0 && self.loads.iter().all(|load| load.offer < largest) {
            return None;
        }
        let (mut unsplit_floor, mut deeper_parts_us) = (None, f32::INFINITY);
        for &(most_slice_k, ref splits) in &self.depths {
            let splits = splits.get_or_init(|| {
                self.sketch.iter().map(|(shape, _)| Split::at_depth(shape, most_slice_k)).collect()
            });
            let Some((time, floor)) = self.score(kernel, largest, splits) else { break };
            self.entered.push(Candidate { kernel, largest, most_slice_k, sketched_us: time });
            self.best_us = self.best_us.min(time);
            unsplit_floor.get_or_insert(floor);
            let has_begun_to_lose = time > replace(&mut deeper_parts_us, time);
            // Splitting further only raises the floor.
            if self.rules_out(floor) || (self.is_quick && self.is_crowded && has_begun_to_lose) {
                break;
            }
        }
        unsplit_floor
    }

    /// A launch's time and its floor. None if it is split too far.
    fn score(&self, kernel: &Kernel, largest: usize, splits: &[Split]) -> Option<(f32, f32)> {
        let (mut split_blocks, mut all_work) = (0.0, 0.0);
        let costs = self.loads.iter().zip(splits).zip(&self.sketch).map(|((load, &split), &(_, times))| {
            let cost = kernel.cost(load, split, times);
            split_blocks += f32::from(split.slices > 1) * cost.blocks;
            all_work += cost.all_work();
            cost
        });
        let Estimate { time, start, traffic, .. } = kernel.estimate(largest, self.bytes, costs);
        let work = all_work / self.units as f32;
        let floor = start + (work * work + traffic * traffic).sqrt();
        (split_blocks <= MOST_SPLIT_ROUNDS * kernel.places(largest) as f32).then_some((time, floor))
    }
}

impl GpuPlanner {
    pub(super) fn search(&self, problems: &Problems) -> Option<Plan> {
        let is_small = problems.list.len() <= MOST_REFINED;
        // A small group was ranked exactly, but for the order of its blocks.
        let wanted = if is_small { 8 } else { (EXACT_PROBLEMS / problems.list.len()).max(1) };
        let (mut best, mut scored) = (None::<(Candidate, Plan)>, 0);
        for candidate in self.rank(problems, true) {
            let best_us = best.as_ref().map_or(f32::INFINITY, |(_, plan)| plan.estimate.time);
            // One more is scored where the sketch flattered those before it.
            if scored >= wanted + usize::from(candidate.sketched_us < best_us) {
                break;
            }
            let Some(plan) = self.realise(&candidate, problems) else { continue };
            scored += 1;
            if plan.estimate.time < best_us {
                best = Some((candidate, plan));
            }
        }
        let (candidate, plan) = best?;
        Some(if is_small && problems.list.len() > 1 { self.refine(&candidate, problems, plan) } else { plan })
    }

    /// Every candidate that one launch can do, unrefined.
    pub(super) fn all_tiled(&self, problems: &Problems) -> impl Iterator<Item = Plan> {
        self.all_candidates(problems)
            .into_iter()
            .filter_map(move |candidate| self.realise(&candidate, problems))
    }

    pub(super) fn all_candidates(&self, problems: &Problems) -> Vec<Candidate<'_>> {
        self.rank(problems, false)
    }

    fn realise(&self, candidate: &Candidate, problems: &Problems) -> Option<Plan> {
        self.assemble(candidate.kernel, problems, candidate.picks(problems))
    }

    /// Fastest first. A quick ranking is of a sketch, and leaves out launches that are unlikely to win.
    fn rank(&self, problems: &Problems, is_quick: bool) -> Vec<Candidate<'_>> {
        let mut ranking = Ranking::new(problems, self.arch.cus, is_quick);
        // Large tiles come first, since they are the likelier to rule others out.
        for sizes in self.tiled_kernels(problems).chunk_by(|x, y| x.entry.name == y.entry.name).rev() {
            // Of each tile unsplit, at the entry point's last block size. A larger block only adds work.
            let mut floors = Vec::new();
            for kernel in sizes {
                floors.resize(kernel.offers.len(), 0.0);
                for largest in (0..kernel.offers.len()).rev() {
                    if ranking.rules_out(floors[largest]) {
                        continue;
                    }
                    let Some(floor) = ranking.enter(kernel, largest) else { continue };
                    // Once smaller tiles have begun to raise the floor, they go on doing so.
                    let is_rising =
                        floors.get(largest + 1).is_some_and(|&larger| 0.0 < larger && larger < floor);
                    floors[if is_rising { 0 } else { largest }..=largest].fill(floor);
                }
            }
        }
        ranking.entered.sort_unstable_by_key(|candidate| candidate.sketched_us.to_bits());
        ranking.entered
    }

    fn refine(&self, candidate: &Candidate, problems: &Problems, mut best: Plan) -> Plan {
        let kernel = candidate.kernel;
        let mut picks: Vec<_> = candidate.picks(problems).collect();
        for (place, shape) in problems.shapes().enumerate() {
            let (offer, split) = picks[place];
            let tiles = (0..kernel.offers.len()).filter(|&other| other != offer).map(|other| (other, split));
            let parts = [split.slices - 1, split.slices + 1].map(|parts| Split::into_slices(shape, parts));
            let is_worth_trying = |other: &Split| *other != split && other.slice_k >= SHALLOWEST_PART;
            for pick in tiles.chain(parts.into_iter().filter(is_worth_trying).map(|other| (offer, other))) {
                let kept = replace(&mut picks[place], pick);
                let is_better = |plan: &Plan| plan.estimate.time < (1.0 - LEAST_GAIN) * best.estimate.time;
                match self.assemble(kernel, problems, picks.iter().copied()).filter(is_better) {
                    Some(plan) => best = plan,
                    None => picks[place] = kept,
                }
            }
        }
        best
    }
}
