//! What a planner does with a device's entry, whatever that holds.

use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::arch::{Arch, CpuArch, GpuArch, Isa, Precision};
use crate::backend::cpu::{Cpu, instruction_sets};
use crate::backend::{DeviceInfo, Queue, cpu};
use crate::error::{Error, Result};
use crate::exec::tests::case::{Case, assert_right};
use crate::harness::workload::{Group, NetworkSpec, Source as ModelSource, Suite};
use crate::kernels::{Loop, entries};
use crate::net::SeededRnn;
use crate::plan::{Exchange, Plan, Planner, Rule, SequencePlan, Source};
use crate::problem::{Bias, Cell, Dtype, Gemm, Product, Rnn};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn gpu(name: &str) -> Arch {
    Arch::Gpu(GpuArch { cus: 8, ..GpuArch::named(name).unwrap() })
}

/// An entry with these fields, for a device that has no name.
fn entry(mut fields: Value) -> DeviceEntry {
    let device = serde_json::to_value(TunedDevice::default()).unwrap();
    fields.as_object_mut().unwrap().extend(device.as_object().unwrap().clone());
    serde_json::from_value(fields).unwrap()
}

fn avoiding(arch: Arch, kernels: &[&str]) -> Planner {
    entry(json!({ "failed_kernels": kernels })).planner(arch)
}

fn winner(product: [u64; 4], kernel: &str, threads: u32, tiling: [u32; 3]) -> Value {
    json!({"products": [product], "dtype": "f32", "kernel": kernel, "threads": threads, "tilings": [tiling]})
}

fn lstm(input: usize, hidden: usize, layers: usize) -> SeededRnn {
    let rnn = Rnn::new(Cell::Lstm, input, hidden).layers(layers);
    SeededRnn { rnn, has_bias: true, steps: 3, batch: 2, lengths: Vec::new() }
}

fn branches() -> NetworkSpec {
    let source = ModelSource::File(format!("{ROOT}/tests/data/branches.onnx").into());
    NetworkSpec::Model { source, batch: 2, sizes: vec![], dtype: None }
}

/// Every kernel that the plan may launch.
fn kernels_of(plan: &SequencePlan) -> Vec<&'static str> {
    let may_step = plan
        .recurrences()
        .filter(|layer| layer.tiling.is_none_or(|tiling| tiling.exchange != Exchange::Block));
    let of_steps =
        may_step.flat_map(|layer| layer.products.iter().map(|plan| plan.entry).chain([layer.cell_kernel]));
    plan.launches.iter().map(|launch| launch.entry).chain(of_steps).map(|entry| entry.name).collect()
}

#[test]
fn a_winner_serves_its_products_in_either_order_and_with_any_epilogue_but_no_other_type_or_layout() {
    let tuned = entry(json!({"groups": [winner([64, 784, 192, 1], "direct_32", 256, [16, 32, 2])]}));
    let (planner, product) = (tuned.planner(gpu("gfx942")), Product::new(64, 784, 192));
    let plan = |product, dtype| planner.plan(&[Gemm::of(product, dtype).unwrap()]).unwrap();
    let swapped = Product::new(784, 64, 192).column_major(true);
    for same in [product, product.alpha(2.0).bias(Bias::PerRow), product.lda(192), swapped] {
        let plan = plan(same, Dtype::F32);
        assert_eq!((plan.source, plan.tilings()), (Source::Tuned, vec![[16, 32, 2]]), "{same:?}");
    }
    for other in [
        product.lda(200),
        product.trans_b(true),
        product.beta(1.0),
        product.count(2),
        product.column_major(true),
    ] {
        assert_eq!(plan(other, Dtype::F32).source, Source::Default, "{other:?}");
    }
    assert_eq!(plan(product, Dtype::F16).source, Source::Default);
    let layer = Gemm::of(product, Dtype::F32).unwrap();
    assert_eq!(planner.plan_experts(&layer, 4).unwrap().source, Source::Default);
    assert_eq!(planner.plan_with_rule(Rule::Fixed, &[layer]).unwrap().source, Source::Default);
}

#[test]
fn a_winner_that_is_impossible_wasteful_or_on_a_failed_kernel_leaves_the_choice_to_the_model() {
    let (arch, sizes) = (gpu("gfx942"), [4096, 4096, 4096, 1]);
    let plan = |fields| entry(fields).planner(arch).plan(&[Gemm::new(4096, 4096, 4096, 1).unwrap()]).unwrap();
    let (valid, modelled) = (winner(sizes, "staged_64", 256, [64, 64, 2]), plan(json!({})).choice());
    assert_eq!(plan(json!({"groups": [valid]})).source, Source::Tuned);
    for fields in [
        json!({"groups": [valid], "failed_kernels": ["staged_64"]}),
        json!({"convolutions": [valid]}),
        json!({"groups": [winner(sizes, "conv_staged_64", 256, [64, 64, 2])]}),
        json!({"groups": [winner(sizes, "staged_64", 256, [64, 64, 0])]}),
        // Its slices would take 8 GiB.
        json!({"groups": [winner(sizes, "staged_64", 256, [64, 64, 128])]}),
        json!({"groups": [winner([u64::MAX; 4], "thin", 256, [u32::MAX; 3])]}),
    ] {
        let plan = plan(fields.clone());
        assert_eq!((plan.source, plan.choice()), (Source::Default, modelled.clone()), "{fields}");
    }
}

#[test]
fn a_plan_is_calibrated_only_if_its_own_kernel_is() {
    let planner = entry(json!({"calibration": {"cpu_gemm.bf16": {}}})).planner(Arch::Cpu(CpuArch {
        isa: Isa::Avx2,
        threads: 2,
        l2_bytes: 1 << 20,
    }));
    let source = |dtype| planner.plan(&[Gemm::of(Product::new(9, 9, 9), dtype).unwrap()]).unwrap().source;
    assert_eq!([Dtype::Bf16, Dtype::F32].map(source), [Source::Calibrated, Source::Default]);
}

#[test]
fn no_plan_has_a_failed_kernel_and_only_one_that_nothing_can_replace_is_an_error() {
    let groups = [[2, 3, 900, 5], [40, 50, 60, 1], [700, 900, 300, 1]]
        .map(|[m, n, k, count]| [Gemm::new(m, n, k, count).unwrap()]);
    let networks = [branches(), NetworkSpec::Rnn(lstm(8, 16, 1)), NetworkSpec::Rnn(lstm(8, 300, 1))];
    for arch in ["gfx942", "sm_90a"].map(gpu) {
        for failed in
            entries(arch.gpu().unwrap()).into_iter().filter(|entry| entry.precision == Precision::F32)
        {
            let (planner, name) = (avoiding(arch, &[failed.name]), failed.name);
            let names_it = |error: Error| {
                assert!(error.to_string().contains(&format!("kernel {name}, which failed")), "{error}")
            };
            for group in &groups {
                let by_rule = [Rule::Planner, Rule::Fixed, Rule::Threshold]
                    .map(|rule| planner.plan_with_rule(rule, group).unwrap());
                assert!(
                    by_rule.iter().chain(&planner.candidates(group)).all(|plan| plan.entry.name != name),
                    "{name}"
                );
            }
            match planner.plan_experts(&groups[2][0], 8) {
                Ok(plan) => assert!(plan.entry.name != name && failed.main_loop != Loop::Experts, "{name}"),
                Err(error) if failed.main_loop == Loop::Experts => names_it(error),
                Err(error) => panic!("{name}: {error}"),
            }
            for network in &networks {
                match network.plan(&planner, Dtype::F32) {
                    Ok(plan) => assert!(!kernels_of(&plan).contains(&name), "{name}"),
                    Err(error) if matches!(failed.main_loop, Loop::Map | Loop::Channelwise | Loop::Cells) => {
                        names_it(error)
                    }
                    Err(error) => panic!("{name}: {error}"),
                }
            }
        }
    }
}

#[test]
fn the_last_kernel_that_is_left_is_used_and_then_the_error_names_them_all() {
    let (arch, group) = (gpu("gfx942"), [Gemm::new(300, 300, 300, 1).unwrap()]);
    let all = ["direct_32", "staged_64", "staged_128", "thin"];
    assert_eq!(avoiding(arch, &all[..3]).plan(&group).unwrap().entry.name, "thin");
    let refusal = |outcome: Result<Plan>| outcome.unwrap_err().to_string();
    let error = refusal(avoiding(arch, &all).plan(&group));
    assert!(error.contains(&all.join(", ")) && error.contains("WAVEFILL_TUNING=off"), "{error}");
    assert!(
        refusal(avoiding(arch, &all[..3]).plan_with_rule(Rule::Fixed, &group)).contains("failed its check")
    );
    let cpu = Arch::Cpu(CpuArch { isa: Isa::Portable, threads: 1, l2_bytes: 1 << 20 });
    assert!(refusal(avoiding(cpu, &["cpu_gemm"]).plan(&group)).contains("cpu_gemm, which failed"));

    let stepwise = NetworkSpec::Rnn(lstm(8, 16, 1))
        .plan(&avoiding(arch, &["persistent_64", "persistent_128"]), Dtype::F32);
    assert!(stepwise.unwrap().recurrences().all(|layer| layer.tiling.is_none()));
}

#[test]
fn an_rnns_winner_serves_every_layer_of_that_shape_and_one_that_does_not_fit_serves_none() {
    let plan = |choice: Value, rnn| {
        let mut tuned = json!({"rnn": lstm(8, 16, 1), "dtype": "f32"});
        tuned.as_object_mut().unwrap().extend(choice.as_object().unwrap().clone());
        NetworkSpec::Rnn(rnn)
            .plan(&entry(json!({"rnns": [tuned]})).planner(gpu("gfx942")), Dtype::F32)
            .unwrap()
    };
    let steps = |plan: SequencePlan| {
        (plan.source(), plan.recurrences().filter(|layer| layer.tiling.is_none()).count())
    };
    assert_eq!(steps(plan(json!({"way": "stepwise"}), lstm(5, 16, 3))), (Source::Tuned, 3));
    assert_eq!(steps(plan(json!({"way": "stepwise"}), lstm(8, 32, 1))), (Source::Default, 0));
    let unfit =
        json!({"way": "persistent", "kernel": "persistent_64", "exchange": "block", "units": 0, "rows": 9});
    assert_eq!(steps(plan(unfit, lstm(8, 16, 1))), (Source::Default, 0));
}

#[test]
#[cfg(feature = "torch")]
fn pytorchs_plans_take_an_rnns_winner_and_need_their_setup_kernels() {
    use crate::exec::caller_workspace::{ExpertsPlan, RnnPlan, RnnSpec};

    let device = "host:gfx942".parse::<crate::backend::DeviceId>().unwrap().open().unwrap();
    let (arch, SeededRnn { rnn, has_bias, steps, batch, .. }) = (device.arch().unwrap(), lstm(8, 16, 1));
    let (input, initial_strides) = (Product::new(steps * batch, 0, 0), [[0; 3]; 2]);
    let spec = RnnSpec {
        rnn,
        dtype: Dtype::F32,
        has_bias,
        steps,
        batch,
        input,
        is_input_batch_first: false,
        initial_strides,
    };
    let source = |planner| RnnPlan::new(&planner, &Queue::of(&device), spec).map(|plan| plan.source());
    let tuned = entry(json!({"rnns": [{"rnn": lstm(8, 16, 1), "dtype": "f32", "way": "stepwise"}]}));
    assert_eq!(
        [tuned.planner(arch), Planner::new(arch)].map(source),
        [Ok(Source::Tuned), Ok(Source::Default)]
    );
    for kernel in ["biases", "table_upload"] {
        assert!(source(avoiding(arch, &[kernel])).unwrap_err().to_string().contains(kernel));
    }
    let layer = Gemm::new(64, 64, 64, 1).unwrap();
    let can_plan = |kernel| ExpertsPlan::new(&avoiding(arch, &[kernel]), &layer, 2, false).is_ok();
    assert_eq!(["experts", "expert_table_builder"].map(can_plan), [true, false]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn whatever_tiling_a_file_gives_the_cpu_the_result_is_right(
        [m, n, k, count] in [1..70usize, 1..130, 0..100, 1..3],
        [rows, vectors, slices] in [0..80u32, 0..12, 0..4],
        is_column_major: bool,
    ) {
        let product = Product::new(m, n, k).count(count).column_major(is_column_major).bias(Bias::PerRow);
        let case = Case::new(product, (Dtype::F32, Dtype::F32), 0);
        let tuned = winner(case.gemm.in_order(false).sizes(), "cpu_gemm", 1, [rows, 8 * vectors, slices]);
        for isa in instruction_sets() {
            let device = Cpu::guarded(isa, 2, 1 << 20);
            let plan = entry(json!({"groups": [tuned]})).planner(device.arch().unwrap()).plan(&[case.gemm]).unwrap();
            prop_assert!(plan.source == Source::Tuned || rows * vectors == 0 || vectors % 2 == 1 || slices != 1);
            assert_right(&plan, &Queue::of(&device), std::slice::from_ref(&case));
        }
    }
}

fn card(cus: u32, kernels_hash: u64) -> DeviceInfo {
    DeviceInfo {
        cus,
        kernels_hash: Some(kernels_hash),
        ..DeviceInfo::new(cpu::best(), "Fake GPU".into(), gpu("gfx942"))
    }
}

#[test]
fn floors_outlast_the_kernels_and_failed_kernels_hold_for_any_number_of_threads() {
    let folder = tempfile::tempdir().unwrap();
    let cache = TuningCache::at(Some(&folder.path().join("tuning.json"))).unwrap();
    let fields =
        json!({"floors": {"launch_us": 2.0}, "failed_kernels": ["thin"], "calibration": {"thin": {}}});
    cache.update(&card(8, 1), &mut drop, |old| *old = entry(fields)).unwrap();
    let mut warnings = Vec::new();
    let mut load = |cus, hash| {
        let entry = cache.load(&card(cus, hash), &mut |warning| warnings.push(warning));
        (entry.floors.launch_us, entry.is_calibrated(), entry.failed_kernels.len())
    };
    assert_eq!(
        [load(8, 1), load(8, 2), load(4, 1)],
        [(Some(2.0), true, 1), (Some(2.0), false, 0), (None, false, 1)]
    );
    cache.update(&card(4, 1), &mut drop, |entry| entry.failed_kernels.clear()).unwrap();
    assert_eq!(load(8, 1), (Some(2.0), true, 0));
    assert!(matches!(&warnings[..], [only] if only.contains("is stale")), "{warnings:?}");
}

#[test]
fn every_entry_of_a_version_0_1_0_cache_is_found_and_restored() {
    let fixtures = Path::new(ROOT).join("tests/data/v0.1.0");
    let cache = TuningCache::at(Some(&fixtures.join("tuning.json"))).unwrap();
    // The hash is that version's. With any other, the cache is stale.
    let entry = cache.load(&card(8, 0x5b3a_fe85_cafe_5820), &mut |warning| panic!("{warning}"));
    assert_eq!((entry.groups.len(), entry.rnns.len()), (2, 1));
    let planner = entry.planner(gpu("gfx942"));
    let groups = |suite: &str| {
        let path = fixtures.join("run/run-suites").join(suite);
        Suite::open(path.as_ref(), None, &[], &mut drop).unwrap().groups
    };
    let tuned = |suite| {
        let plans = groups(suite)
            .into_iter()
            .filter_map(|group| Some((group.name, planner.plan(&group.products).ok()?)));
        Vec::from_iter(plans.filter(|(_, plan)| plan.source == Source::Tuned))
    };
    let [(_, plan)] = &tuned("small.csv")[..] else { panic!("`mixed` is tuned") };
    assert_eq!((plan.entry.name, plan.threads), ("direct_32", 256));
    assert_eq!(plan.tilings(), [[16, 16, 4], [16, 16, 1]]);
    assert!(matches!(&tuned("model.csv")[..], [(name, _)] if name == "8x24x16.NT"));
    let source =
        |group: &Group| group.network.as_ref().unwrap().plan(&planner, group.dtype()).unwrap().source();
    assert_eq!(groups("rnn.csv").iter().filter(|group| source(group) == Source::Tuned).count(), 1);
}
