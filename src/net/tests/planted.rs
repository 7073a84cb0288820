//! Faults planted in a network's kernels or steps. Verification must catch each one.

use super::*;
use crate::arch::GpuArch;
use crate::exec::tests::planted::{Fault, emulator_with};
use crate::harness::reference::network::Network;
use crate::harness::workload::NetworkSpec;
use crate::plan::Exchange;
use crate::problem::Cell;

device_tests!(padding_channels_that_were_never_written_fail_verification,);

/// Whether the plan passes the harness's verification.
fn passes(spec: &NetworkSpec, program: &Program, plan: &SequencePlan, queue: &Arc<Queue>) -> bool {
    let (network, workload) = Network::new(spec, program.dtype).unwrap();
    let resident = workload.upload(queue.clone()).unwrap();
    let [inputs, outputs] = network.buffers(&resident).unwrap();
    let memory = program.allocate(queue, &inputs, &outputs).unwrap();
    let executable = Executable::bind_network(plan, queue, &memory.storages).unwrap();
    let output = resident
        .output_of(|| queue.fill(&memory.scratch, program.dtype.poison()).and_then(|()| executable.run()));
    network.check(&output.unwrap()).fault.is_none()
}

fn assert_caught(
    fault: Fault,
    arch: GpuArch,
    spec: &NetworkSpec,
    program: &Program,
    plan: &SequencePlan,
    main_loop: Loop,
) {
    let entry = plan.launches.iter().find(|launch| launch.entry.main_loop == main_loop).unwrap().entry;
    let correct = Queue::of(&crate::backend::emulator::id_of(&arch).open().unwrap());
    assert!(passes(spec, program, plan, &correct));
    assert!(!passes(spec, program, plan, &emulator_with(fault, arch, entry)), "{fault:?}");
}

fn convolution() -> NetworkSpec {
    let axis = ConvAxis { inputs: 16, taps: 3, stride: 1, dilation: 1, padding: [1; 2], rounds_up: false };
    let (window, are_channels_last) = (Window([axis; 2]), [false; 2]);
    NetworkSpec::Logged(SeededConvolution {
        images: 1,
        channels: 3,
        filters: 64,
        groups: 1,
        window,
        has_bias: true,
        has_relu: true,
        are_channels_last,
    })
}

#[test]
fn a_missing_barrier_in_a_convolution_fails_verification() {
    let (spec, arch) = (convolution(), GpuArch::named("gfx942").unwrap());
    for dtype in [F32, F16] {
        let program = lowered(&spec.graph().unwrap(), dtype);
        let is_staged =
            |plan: &SequencePlan| plan.launches.iter().any(|launch| launch.entry.main_loop == Loop::Staged);
        let plan = by_every_kernel(u32::MAX)(&program, &Arch::Gpu(arch)).into_iter().find(is_staged).unwrap();
        assert_caught(["loops/staged.h", "lds_barrier();", ""], arch, &spec, &program, &plan, Loop::Staged);
    }
}

fn padding_channels_that_were_never_written_fail_verification(devices: Devices) {
    let spec = convolution();
    for (dtype, padding) in [(F32, 1), (F16, 5)] {
        let mut program = lowered(&spec.graph().unwrap(), dtype);
        assert_eq!(
            std::mem::take(&mut Arc::make_mut(&mut program.steps)[0].output.padding_channels),
            padding
        );
        for (arch, queue) in devices.open(dtype) {
            // The CPU's f32 kernels never multiply by them.
            let are_unused = arch.gpu().is_none() && dtype == F32;
            let plan = &planned(&program, &arch)[0];
            assert_eq!(passes(&spec, &program, plan, &queue), are_unused, "{dtype} on {}", arch.name());
        }
    }
}

#[test]
fn a_stale_or_unfenced_exchange_of_an_rnns_state_fails_verification() {
    let spec = NetworkSpec::Rnn(seeded_rnn(Rnn::new(Cell::Lstm, 8, 96), 6, 2, &[]));
    let program = lowered(&spec.graph().unwrap(), F32);
    let stale = ["recurrent/exchange.h", "if (count_lanes(stale & 1) == 0) break;", "break;"];
    let unfenced = ["recurrent/exchange.h", "lds_barrier();", ""];
    for (fault, arch, exchange) in [
        (stale, "gfx942", Exchange::Memory),
        (stale, "sm_90a", Exchange::Cluster),
        (unfenced, "gfx942", Exchange::Memory),
    ] {
        let arch = GpuArch::named(arch).unwrap();
        let (planner, wave_size) = (Planner::new(&arch), arch.family.wave_size());
        let plan = program.plan(&planner).unwrap();
        let all = planner.recurrent_candidates(plan.recurrences().next().unwrap().shape).unwrap();
        let chosen = all.iter().find(|plan| {
            plan.tiling.is_some_and(|tiling| tiling.exchange == exchange && tiling.threads > wave_size)
        });
        let plan = planner.with_recurrent_choice(&plan, &chosen.unwrap().choice()).unwrap();
        assert_caught(fault, arch, &spec, &program, &plan, Loop::Persistent);
    }
}
