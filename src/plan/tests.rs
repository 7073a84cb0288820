use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use statrs::statistics::Statistics;

use super::cpu::CpuPlanner;
use super::gpu::GpuPlanner;
use super::*;
use crate::arch::{ARCHS, Arch, GpuArch, Precision};
use crate::error::{Error, Result};
use crate::harness::workload::BUILT_IN;
use crate::kernels::{Element, Loop, Tile};
use crate::problem::{Dtype, Gemm, Operands, Product, Step};
use crate::sys::kernel::{Divisor, ProblemDesc, Timestamp};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(2022), failure_persistence: None, ..Default::default() }
}

pub fn gemm(m: u64, n: u64, k: u64, count: u64) -> Gemm {
    Gemm::new(m, n, k, count).unwrap()
}

/// Random groups within these limits. Sizes are often zero, tiny, aligned, or one off a tile's edge.
pub fn groups(max_side: u64, max_k: u64, max_problems: usize) -> impl Strategy<Value = Vec<Gemm>> {
    let size = |max: u64| {
        let near_an_edge = (1..=max / 16, 0..3u64).prop_map(|(tiles, off)| 16 * tiles + off - 1);
        prop_oneof![1 => 0..4u64, 3 => 1..=max, 3 => (1..=max / 4).prop_map(|quads| 4 * quads), 2 => near_an_edge]
    };
    let problem = (size(max_side), size(max_side), size(max_k), 1..3u64)
        .prop_map(|(m, n, k, count)| gemm(m, n, k, count));
    prop::collection::vec(problem, 1..=max_problems)
}

impl Plan {
    /// A plan for each entry point, block size and tile, whether or not the planner would ever pick it.
    pub fn all_with_max_slice_k(group: &[Gemm], arch: impl Into<Arch>, max_slice_k: u32) -> Vec<Self> {
        let arch = arch.into();
        let problems = Problems::of(group, &arch).unwrap();
        let mut plans =
            with_each_tile(&arch, problems.precision, false, max_slice_k, |rule| rule(&problems).unwrap());
        let slices = |index: usize, _| (group[index].k() as u32).div_ceil(max_slice_k);
        plans.extend(
            arch.gpu()
                .and_then(|gpu| GpuPlanner::new(gpu, &Default::default()).skinny_plan(&problems, slices)),
        );
        plans
    }
}

impl SequencePlan {
    /// A plan for each entry point, block size and tile, which all of the network's convolutions use.
    pub fn all_with_max_slice_k(
        steps: &Arc<[Step]>,
        levels: &[Range<usize>],
        dtype: Dtype,
        arch: &Arch,
        max_slice_k: u32,
    ) -> Vec<Self> {
        with_each_tile(arch, Element::planned(dtype).precision, true, max_slice_k, |rule| {
            Planner::new(arch)
                .plan_steps_by(
                    &|problems| Ok(rule(problems).unwrap()),
                    vec![None; steps.len()],
                    steps.clone(),
                    levels,
                    dtype,
                )
                .unwrap()
        })
    }
}

/// A CPU's tile can have any size. These are the tallest, the widest, and two small ones.
const CPU_TILES: [[u32; 2]; 4] = [[256, 256], [16, 4096], [13, 48], [1, 16]];

/// Calls `plan` once for each tile of each kernel, with a rule that gives that tile to every problem.
fn with_each_tile<T>(
    arch: &Arch,
    precision: Precision,
    convolves: bool,
    max_slice_k: u32,
    plan: impl Fn(&dyn Fn(&Problems) -> Option<Plan>) -> T,
) -> Vec<T> {
    let split = |shape: &Shape| Split::with_max_k(shape, max_slice_k);
    let planner = match *arch {
        Arch::Gpu(gpu) => GpuPlanner::new(&gpu, &Default::default()),
        Arch::Cpu(cpu) => {
            let with_tile = |[rows, cols]: [u32; 2]| {
                let pick = |_, shape: &Shape| Some((Tile { rows, cols }, split(shape)));
                plan(&|problems| CpuPlanner::new(cpu, &Default::default()).assemble(problems, false, pick))
            };
            return CPU_TILES.map(with_tile).into();
        }
    };
    let (kernels, mut plans) = (planner.kernels(precision), Vec::new());
    for kernel in if convolves { &kernels.convolving } else { &kernels.tiled } {
        for option in 0..kernel.options.len() {
            let pick = |shape: &Shape| (option, split(shape));
            plans.push(plan(&|problems| planner.assemble(kernel, problems, problems.shapes().map(pick))));
        }
    }
    plans
}

pub fn plan_for(group: &[Gemm], arch: impl Into<Arch>) -> Result<Plan> {
    Planner::new(arch).plan(group)
}

/// The table, with each problem's position in place of its addresses, and scratch at address 0.
fn table(plan: &Plan) -> Vec<ProblemDesc> {
    let position = |index| Addresses {
        operands: Operands::<()>::default().map(|()| ptr::without_provenance_mut(index)),
        bias: ptr::null(),
    };
    let addresses = Vec::from_iter((0..plan.group.len()).map(position));
    plan.descriptor_table(plan.workspace(), ptr::null_mut(), &addresses)
}

pub fn hopper() -> GpuArch {
    GpuArch::named("sm_90a").unwrap()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_element_of_c_gets_every_k_exactly_once(group in groups(200, 3000, 12), arch in prop::sample::select(ARCHS)) {
        let plan = plan_for(&group, &arch).unwrap();
        let table = table(&plan);
        // For each element: how far along k its blocks have come, and how many there were.
        let mut progress: Vec<_> = group.iter().map(|gemm| vec![(0, 0); gemm.outputs()]).collect();
        for block in 0..plan.blocks() {
            let desc = table.iter().rfind(|desc| desc.first_block <= block).unwrap();
            let mut rest = block - desc.first_block;
            let digit = |number: &mut u32, radix: Divisor| std::mem::replace(number, *number / radix.value) % radix.value;
            // Each is [row of tiles, column of tiles, split-K slice, product in the batch].
            let tiles: Vec<_> = if plan.entry.main_loop == Loop::Skinny {
                let (slice, slots) = (digit(&mut rest, desc.slices), plan.threads >> desc.log_k_threads);
                let tile = |mut rest| {
                    let col_tile = digit(&mut rest, desc.col_tiles);
                    [digit(&mut rest, desc.row_tiles), col_tile, slice, rest]
                };
                (rest * slots..(rest + 1) * slots).map(tile).filter(|tile| tile[3] < desc.count).collect()
            } else {
                vec![[digit(&mut rest, desc.row_tiles), digit(&mut rest, desc.col_tiles), digit(&mut rest, desc.slices), rest]]
            };
            for [row_tile, col_tile, slice, product] in tiles {
                let rows = row_tile * desc.tile_rows..desc.m.min((row_tile + 1) * desc.tile_rows);
                let cols = col_tile * desc.tile_cols..desc.n.min((col_tile + 1) * desc.tile_cols);
                for (row, col) in rows.flat_map(|row| cols.clone().map(move |col| (row, col))) {
                    let (reached, blocks) = &mut progress[desc.c.start.addr()][((product * desc.m + row) * desc.n + col) as usize];
                    prop_assert_eq!((*reached, *blocks), (slice * desc.slice_k, slice));
                    prop_assert!(*reached < desc.k || *blocks == 0);
                    (*reached, *blocks) = (desc.k.min(*reached + desc.slice_k), *blocks + 1);
                }
            }
        }
        for (gemm, progress) in group.iter().zip(progress) {
            prop_assert!(progress.iter().all(|&(reached, blocks)| reached as usize == gemm.k() && blocks > 0));
        }
    }

    #[test]
    fn occupancy_stays_under_its_ceiling(group in groups(600, 3000, 30), arch in prop::sample::select(ARCHS)) {
        let Occupancy { mean, ceiling } = plan_for(&group, &arch).unwrap().occupancy();
        prop_assert!(0.0 <= mean && mean <= ceiling + 1e-12 && 0.0 < ceiling && ceiling <= 1.0, "{} {}", mean, ceiling);
    }

    #[test]
    fn a_stored_choice_gives_the_same_launch(group in groups(300, 3000, 12), arch in prop::sample::select(ARCHS)) {
        let planner = Planner::new(&arch);
        let plan = planner.plan(&group).unwrap();
        let restored = planner.restore(&group, &plan.choice()).unwrap();
        prop_assert_eq!(format!("{:?}", table(&restored)), format!("{:?}", table(&plan)));
        prop_assert!(planner.reasons(&plan).iter().all(|reason| !reason.is_empty()));
    }

    #[test]
    fn the_fixed_rule_gives_every_block_one_whole_tile(group in groups(300, 3000, 12), arch in prop::sample::select(ARCHS)) {
        let plan = Planner::new(&arch).plan_with_rule(Rule::Fixed, &group).unwrap();
        let is_like_the_first = |problem: &PlannedProblem| problem.block == plan.problems[0].block && problem.split.slices == 1;
        prop_assert!(plan.problems.iter().all(is_like_the_first));
        prop_assert!(plan.problems.iter().all(|problem| plan.entry.tiles[usize::from(problem.block.min_tile)] == problem.block.tile));
    }

    #[test]
    fn a_modelled_timeline_never_overfills_a_cu(group in groups(300, 300, 12), arch in prop::sample::select(ARCHS)) {
        let plan = plan_for(&group, &GpuArch { cus: 3, ..arch }).unwrap();
        let Timeline(spans) = plan.modelled_timeline();
        prop_assert_eq!(spans.len(), plan.blocks() as usize);
        for span in spans.iter().step_by(7) {
            let beside = spans.iter().filter(|other| other.cu == span.cu && (other.start_us..other.end_us).contains(&span.start_us));
            prop_assert!(span.cu < 3 && (1..=plan.resident_blocks() as usize).contains(&beside.count()));
        }
    }

    #[test]
    fn a_divisor_divides_exactly(value in prop_oneof![1..100u32, 1..=1u32 << 30], near in 0..1u32 << 31) {
        let divisor @ Divisor { magic, shift, .. } = Divisor::new(value);
        for dividend in [near, near - near % value, (near - near % value).saturating_sub(1), i32::MAX as u32] {
            let high = ((u64::from(dividend) * u64::from(magic)) >> 32) as u32;
            prop_assert_eq!((high + dividend) >> shift, dividend / value);
            prop_assert_eq!(divisor.ceil_div(dividend), dividend.div_ceil(value));
        }
    }
}

#[test]
fn products_of_one_launch_get_their_own_tiles_and_splits() {
    let table = table(&plan_for(&[gemm(16, 64, 32, 1), gemm(512, 196, 4608, 1)], &hopper()).unwrap());
    let [large, small] = table[..] else { panic!("expected two descriptors") };
    assert!(large.m == 512 && large.tile_rows > small.tile_rows);
    assert!(large.slices.value > 1 && small.slices.value == 1);
}

#[test]
fn a_large_k_is_spread_over_the_gpu_even_among_many_tiny_products() {
    for arch in ARCHS {
        let table = table(&plan_for(&[gemm(1, 2, 8_000_000, 1), gemm(8, 8, 8, 20_000)], arch).unwrap());
        assert!(table[0].slices.value >= arch.cus, "{}: {}", arch.name, table[0].slices.value);
    }
}

#[test]
fn a_batch_takes_one_descriptor_and_tiny_products_a_thread_each() {
    let plan = plan_for(&[gemm(2, 3, 2, 500_000)], &hopper()).unwrap();
    assert_eq!((table(&plan).len(), plan.blocks()), (1, 500_000u32.div_ceil(256)));
}

#[test]
fn long_rows_get_a_tile_that_can_address_them() {
    assert_eq!(table(&plan_for(&[gemm(64, 64, 1 << 26, 1)], &hopper()).unwrap())[0].tile_rows, 16);
    assert!(plan_for(&[gemm(1, 1, 1 << 30, 1)], &hopper()).is_ok());
    assert_eq!(plan_for(&[gemm(64, 64, 1 << 27, 1)], &hopper()).unwrap().entry.main_loop, Loop::Skinny);
}

#[test]
fn a_grid_past_amds_limit_is_refused() {
    let group = [gemm(32, 32, 1, 1 << 28)];
    assert!(plan_for(&group, &hopper()).is_ok());
    assert!(matches!(plan_for(&group, &GpuArch::named("gfx942").unwrap()), Err(Error::Unsupported(_))));
}

#[test]
fn every_block_shape_fits_on_every_architecture() {
    for arch in ARCHS {
        let of_type =
            |dtype| Plan::all_with_max_slice_k(&[Gemm::of(Product::new(1, 1, 1), dtype).unwrap()], arch, 1);
        for plan in Dtype::ALL.map(of_type).concat() {
            let fits = plan.occupancy().ceiling > 0.0 && plan.lds_bytes <= arch.max_block_lds_bytes();
            assert!(fits, "{} {}", arch.name, plan.entry.name);
        }
    }
}

#[test]
fn the_sample_loses_little_against_scoring_every_candidate_in_full() {
    for arch in ["gfx906", "gfx942", "gfx1100", "sm_89", "sm_90a"] {
        let planner = Planner::new(&GpuArch::named(arch).unwrap());
        let loss = |group: &[Gemm]| {
            planner.plan(group).unwrap().modelled_us()
                / fastest(planner.candidates(group)).unwrap().modelled_us()
        };
        for built_in in &BUILT_IN {
            let losses: Vec<_> =
                built_in.suite(None).unwrap().groups.iter().map(|group| loss(&group.products)).collect();
            let (mean, worst) = (Statistics::geometric_mean(&losses), Statistics::max(&losses));
            assert!(mean < 1.01 && worst < 1.05, "{arch} {}: {mean} {worst}", built_in.name);
        }
    }
}

#[test]
fn the_threshold_rule_grows_tiles_until_there_are_256_and_never_past_a_product() {
    let planner = Planner::new(&GpuArch::named("gfx942").unwrap());
    let tilings = |count| {
        let group = [gemm(128, 128, 512, count), gemm(16, 40, 512, 1)];
        planner.plan_with_rule(Rule::Threshold, &group).unwrap().tilings()
    };
    assert_eq!(tilings(3), [[16, 16, 1], [16, 16, 1]]);
    assert_eq!(tilings(4), [[16, 32, 1], [16, 32, 1]]);
    assert_eq!(tilings(15), [[32, 32, 1], [16, 32, 1]]);
    assert_eq!(tilings(1000)[0], [128, 128, 1]);
}

#[test]
fn the_same_group_gets_larger_tiles_on_a_gpu_that_it_fills_sooner() {
    let (group, arch) = ([gemm(256, 784, 256, 1)], GpuArch::named("gfx90a").unwrap());
    let area = |cus| plan_for(&group, &GpuArch { cus, ..arch }).unwrap().problems[0].block.area();
    assert!(area(4) > area(104) && area(104) > area(1000), "{:?}", [4, 104, 1000].map(area));
}

#[test]
fn chunks_are_chosen_where_they_save_traffic_and_the_other_order_is_a_candidate() {
    let planner = |card| Planner::new(&GpuArch::named(card).unwrap());
    let of = |m, n, k| [Gemm::of(Product::new(m, n, k), Dtype::Bf16).unwrap()];
    let (few_rows, small) = (of(512, 32768, 4096), of(64, 196, 192));
    assert!(planner("mi300x").plan(&few_rows).unwrap().is_chunked());
    assert!(!planner("mi300x").plan(&small).unwrap().is_chunked());
    for group in [few_rows, small] {
        let plan = planner("mi300x").plan(&group).unwrap();
        let other = Choice { is_chunked: !plan.is_chunked(), ..plan.choice() };
        assert!(planner("mi300x").candidates(&group).iter().any(|candidate| candidate.choice() == other));
        assert!(planner("mi300x").restore(&group, &other).unwrap().modelled_us() > plan.modelled_us());
        assert!(!planner("mi210").candidates(&group).iter().any(Plan::is_chunked));
        assert!(planner("mi210").restore(&group, &Choice { is_chunked: true, ..other }).is_none());
    }
}

#[test]
fn a_transposed_16_bit_a_costs_more_only_on_the_tile_that_cannot_load_it_wide() {
    let arch = GpuArch::named("gfx942").unwrap();
    let entry = *crate::kernels::entries(&arch).iter().find(|entry| entry.name == "direct_32_half").unwrap();
    let planner = Planner::new(&arch);
    let extra_us = |rows| {
        let shape = planner
            .launch_shapes(entry)
            .into_iter()
            .find(|shape| shape.tile.rows == rows && shape.tile.cols == rows && shape.threads == 64);
        let [along_k, transposed] = [false, true].map(|is_transposed| {
            let product = Product::new(128, 128, 1024).trans_a(is_transposed).trans_b(true);
            planner
                .plan_forced(shape.unwrap(), &[1], &[Gemm::of(product, Dtype::Bf16).unwrap()])
                .unwrap()
                .modelled_us()
        });
        transposed - along_k
    };
    assert!(extra_us(16) > 0.0 && extra_us(32) == 0.0);
}

#[test]
fn direct_loads_to_lds_are_chosen_for_large_products_unless_a_stride_is_odd() {
    let kernel = |arch, product| {
        plan_for(&[Gemm::of(product, Dtype::Bf16).unwrap()], &GpuArch::named(arch).unwrap())
            .unwrap()
            .entry
            .name
    };
    let large = Product::new(8192, 8192, 8192);
    assert_eq!(kernel("gfx950", large), "pipelined_256_half");
    assert_eq!(kernel("gfx950", large.trans_a(true)), "pipelined_256_half");
    assert_eq!(kernel("gfx950", large.lda(8193)), "staged_128_half");
    assert_eq!(kernel("gfx942", large.lda(8193)), "interleaved_256_half");
}

#[test]
fn a_clock_too_coarse_for_the_blocks_gives_no_measured_timeline() {
    let plan = Planner::new(&hopper()).plan_with_rule(Rule::Fixed, &[gemm(1, 1, 1, 2)]).unwrap();
    let timeline = |ticks: [(u32, u32); 2]| {
        plan.measured_timeline(&ticks.map(|(start, end)| Timestamp { start, end, cu: 7 }), 1000.0)
    };
    assert_eq!(timeline([(0, 1024), (1024, 3072)]), None);
    assert_eq!(timeline([(0, 2000), (u32::MAX - 31, 968)]).map(|timeline| timeline.length_us()), Some(2.032));
}

#[test]
fn tiny_outputs_get_the_skinny_loop_and_large_ones_never_do() {
    for (arch, dtype) in ARCHS.iter().flat_map(|arch| Dtype::ALL.map(|dtype| (arch, dtype))) {
        let is_skinny = |products: &[Product]| {
            let group: Vec<_> = products.iter().map(|&product| Gemm::of(product, dtype).unwrap()).collect();
            plan_for(&group, arch).unwrap().entry.main_loop == Loop::Skinny
        };
        assert!(is_skinny(&[Product::new(3, 4, 3).count(200_000)]), "{} {dtype}", arch.name);
        assert!(is_skinny(&[Product::new(2, 2, 3_000_000)]), "{} {dtype}", arch.name);
        let mixed = [Product::new(900, 900, 300), Product::new(3, 4, 3).count(100)];
        assert!(!is_skinny(&mixed), "{} {dtype}", arch.name);
    }
}
