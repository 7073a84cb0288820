//! The Rust API as a caller sees it: on the emulator, or on the GPU that `WAVEFILL_TEST_DEVICE` names.

use std::{env, thread};

use wavefill::{
    Activation, Bias, Binding, Buffer, Buffers, Cell, Device, Error, ExpertsPlan, Input, Integer, Model,
    Network, Plan, Product, Rnn, RnnBuffers, RnnPlan, RnnWeights, Stream, bf16,
};

fn open() -> (Device, Stream) {
    let device = Device::open(&env::var("WAVEFILL_TEST_DEVICE").unwrap_or("host".into())).unwrap();
    (device, device.stream().unwrap())
}

fn refusal<T>(outcome: Result<T, Error>) -> String {
    match outcome {
        Err(Error::Invalid(why)) => why,
        other => panic!("not refused as invalid: {:?}", other.err()),
    }
}

#[test]
fn one_plan_serves_many_threads_and_streams_each_with_its_own_scratch() {
    // K is large enough for split-K.
    const K: usize = 20_000;
    let plan = Plan::<f32>::new(&open().0, &[Product::new(2, 2, K)]).unwrap();
    thread::scope(|scope| {
        for value in 1..=4 {
            let plan = &plan;
            scope.spawn(move || {
                let stream = open().1;
                let (a, c) = (stream.upload(&vec![value as f32; 2 * K]).unwrap(), stream.zeros(4).unwrap());
                let binding = plan.bind(&stream, &[Buffers::new(&a, &a, &c)]).unwrap();
                (0..3).for_each(|_| binding.run().unwrap());
                assert_eq!(stream.download(&c).unwrap(), [(value * value * K) as f32; 4]);
            });
        }
    });
}

#[test]
fn a_binding_outlives_its_plan_and_buffers_and_sees_new_values() {
    let (device, stream) = open();
    let (a, c) = (stream.upload(&[bf16::ONE; 3]).unwrap(), stream.zeros::<f32>(1).unwrap());
    let binding: Binding = {
        let product = Product::new(1, 1, 3).beta(1.0).bias(Bias::PerRow).activation(Activation::Relu);
        let (b, bias) = (stream.upload(&[bf16::ONE; 3]).unwrap(), stream.upload(&[0.5]).unwrap());
        Plan::new(&device, &[product])
            .unwrap()
            .bind(&stream, &[Buffers::new(&a, &b, &c).bias(&bias)])
            .unwrap()
    };
    binding.run().unwrap();
    stream.write(&a.slice(1..).unwrap(), &[bf16::from_f32(100.0); 2]).unwrap();
    thread::spawn(move || binding.run()).join().unwrap().unwrap();
    assert_eq!(stream.download(&c).unwrap(), [3.5 + 201.5]);
}

#[test]
fn the_callers_memory_and_stream_can_be_used() {
    let (device, ours) = open();
    let memory = ours.upload(&[2.0, 3.0, 0.0]).unwrap();
    // SAFETY: `ours` and `memory` outlast both.
    let (stream, all) =
        unsafe { (device.stream_from_raw(ours.as_raw()), device.buffer_from_raw(memory.as_ptr(), 3)) };
    let [a, b, c] = [0, 1, 2].map(|at| all.slice(at..=at).unwrap());
    Plan::tf32(&device, &[Product::new(1, 1, 1)])
        .unwrap()
        .bind(&stream, &[Buffers::new(&a, &b, &c)])
        .unwrap()
        .run()
        .unwrap();
    drop((stream, all, a, b, c));
    assert_eq!(ours.download(&memory).unwrap(), [2.0, 3.0, 6.0]);
}

#[test]
fn what_is_not_read_needs_no_memory() {
    let (device, stream) = open();
    let (none, c) = (stream.zeros::<f64>(0).unwrap(), stream.upload(&[1.0, f64::NAN]).unwrap());
    let products =
        [Product::new(1, 1, 999).alpha(0.0).beta(3.0), Product::new(1, 1, 0), Product::new(0, 9, 9)];
    let buffers =
        [c.slice(..1).unwrap(), c.slice(1..).unwrap(), none.clone()].map(|c| Buffers::new(&none, &none, &c));
    Plan::new(&device, &products).unwrap().bind(&stream, &buffers).unwrap().run().unwrap();
    assert_eq!(stream.download(&c).unwrap(), [3.0, 0.0]);
    Plan::<f64>::new(&device, &[]).unwrap().bind(&stream, &[]).unwrap().run().unwrap();
}

#[test]
fn a_product_that_contradicts_itself_is_refused_with_its_index() {
    let (device, valid) = (open().0, Product::new(4, 5, 6));
    for (product, why) in [
        (valid.lda(5), "product 1: lda is 5, less than the 6 elements of a row of A"),
        (
            valid.column_major(true).trans_b(true).ldb(4),
            "ldb is 4, less than the 5 elements of a column of B",
        ),
        (valid.count(2).stride_c(0), "with stride_c 0, the 2 outputs of 4x5x6 overlap"),
        (valid.count(2).ldc(9).stride_c(5), "overlap"),
        (valid.count(3).stride_a(usize::MAX), "over the limit of 2^40"),
        (valid.ldc(usize::MAX), "ldc is 18446744073709551615, over the limit"),
        (Product::new(usize::MAX, 1, 1), "m is 18446744073709551615, over the limit"),
    ] {
        let message = refusal(Plan::<f32>::new(&device, &[valid, product]));
        assert!(message.contains(why), "{message}");
    }
    assert!(refusal(ExpertsPlan::<f32>::new(&device, valid.column_major(true), 2)).contains("row-major"));
    assert!(refusal(ExpertsPlan::<f32>::new(&device, valid, 0)).contains("1 to 65536 experts"));
}

#[test]
fn binding_checks_every_buffer() {
    let (device, stream) = open();
    let of = |len| stream.zeros::<f32>(len).unwrap();
    let product = Product::new(4, 5, 6).column_major(true).lda(7).count(2);
    let (plan, biased) = (
        Plan::new(&device, &[product]).unwrap(),
        Plan::new(&device, &[product.bias(Bias::PerColumn)]).unwrap(),
    );
    let (a, b, c) = (of(81), of(60), of(40));
    let (whole, elsewhere) =
        (Buffers::new(&a, &b, &c), Device::open("host:gfx906").unwrap().stream().unwrap());
    assert!(plan.bind(&stream, std::slice::from_ref(&whole)).is_ok());
    for (plan, buffers, why) in [
        (
            &plan,
            vec![Buffers::new(&of(80), &b, &c)],
            "product 0: A of 4x5x6 needs 81 elements, and its buffer has 80",
        ),
        (&plan, vec![Buffers::new(&a, &b, &c.slice(1..).unwrap())], "C of 4x5x6 needs 40 elements"),
        (&plan, vec![Buffers::new(&a, &elsewhere.zeros(60).unwrap(), &c)], "B is on another device"),
        (&plan, vec![], "the plan has 1 products, and buffers were given for 0"),
        (&plan, vec![whole.clone().bias(&of(5))], "given a bias, but planned with none"),
        (&biased, vec![whole.clone()], "planned with a bias, but given none"),
        (&biased, vec![whole.clone().bias(&of(4))], "the bias of 4x5x6 needs 5 elements"),
    ] {
        let message = refusal(plan.bind(&stream, &buffers));
        assert!(message.contains(why), "{message}");
    }
    assert!(refusal(plan.bind(&elsewhere, &[whole])).contains("the stream is on gfx906"));
    assert_eq!(refusal(c.slice(30..41)), "a buffer of 40 has no elements 30..41");
    assert_eq!(refusal(stream.write(&c, &[0.0])), "1 values do not fill a buffer of 40");

    let layer = ExpertsPlan::new(&device, Product::new(4, 5, 6), 3).unwrap();
    let bind = |b: &Buffer<f32>, counts| {
        layer.bind(&stream, &Buffers::new(&a, b, &c), &stream.zeros(counts).unwrap())
    };
    assert!(refusal(bind(&b, 3)).contains("B of 4x5x6 needs 90 elements"));
    assert_eq!(refusal(bind(&of(90), 2)), "3 experts need 3 row counts");
}

#[test]
fn outputs_may_share_rows_but_no_element() {
    let (device, stream) = open();
    let (ones, all) = (stream.upload(&[1.0f32; 16]).unwrap(), stream.zeros::<f32>(16).unwrap());
    let from = |start| all.slice(start..).unwrap();
    let left = Product::new(2, 2, 1).ldc(5);
    let bind = |right: Product, a: &Buffer<f32>, start| {
        Plan::new(&device, &[left, right])?
            .bind(&stream, &[Buffers::new(&ones, &ones, &all), Buffers::new(a, &ones, &from(start))])
    };
    let heads = Product::new(2, 1, 2).ldc(5).count(3).stride_c(1);
    bind(heads, &ones, 2).unwrap().run().unwrap();
    assert_eq!(stream.download(&all).unwrap()[..11], [1.0, 1.0, 2.0, 2.0, 2.0, 1.0, 1.0, 2.0, 2.0, 2.0, 0.0]);
    for (right, start) in [(heads, 1), (heads, 3), (left, 0), (left, 6), (left.ldc(4), 2)] {
        assert!(refusal(bind(right, &ones, start)).contains(" overlaps C of product "), "{start}");
    }
    assert!(refusal(bind(left, &from(6), 8)).starts_with("A of product 1 overlaps C of product 0"));

    // Two branches write their own channels of each of two images.
    let branches = [1, 2].map(|channels| Product::new(channels, 2, channels).count(2).stride_c(6));
    let plan = Plan::new(&device, &branches).unwrap();
    let bind = |start| plan.bind(&stream, &[&all, &from(start)].map(|c| Buffers::new(&ones, &ones, c)));
    bind(2).unwrap().run().unwrap();
    assert_eq!(stream.download(&all).unwrap()[..12], [1.0, 1.0, 2.0, 2.0, 2.0, 2.0].repeat(2));
    assert!([1, 3].into_iter().all(|start| refusal(bind(start)).contains("overlaps")));
}

fn branches() -> Model {
    Model::from_bytes(include_bytes!("data/branches.onnx").to_vec()).unwrap()
}

#[test]
fn a_network_gives_each_image_of_a_batch_what_it_gives_that_image_alone() {
    let ((device, stream), model) = (open(), branches());
    let images = Vec::from_iter((0..3 * 243).map(|at| (at as f32).sin()));
    let three = Network::<f32>::new(&device, &model, 3).unwrap();
    assert_eq!((model.input_names(), three.output_shapes()), (vec!["x"], &[vec![3, 16]][..]));
    assert_eq!(three.products()[1], [Product::new(8, 243, 8), Product::new(16, 243, 8)]);
    let (all, logits) = (stream.upload(&images).unwrap(), stream.zeros(48).unwrap());
    three.bind(&stream, &[&all], &[&logits]).unwrap().run().unwrap();

    let (image, alone) = (stream.zeros(243).unwrap(), stream.zeros(16).unwrap());
    let one = Network::with_shapes(&device, &model, &[&[1, 3, 9, 9]])
        .unwrap()
        .bind(&stream, &[&image], &[&alone])
        .unwrap();
    drop(model);
    for (values, together) in images.chunks(243).zip(stream.download(&logits).unwrap().chunks(16)) {
        stream.write(&image, values).and_then(|()| one.run()).unwrap();
        assert!(
            stream
                .download(&alone)
                .unwrap()
                .iter()
                .zip(together)
                .all(|(x, y)| *x != 0.0 && (x - y).abs() < 1e-5)
        );
    }
}

/// `data/encoder.onnx` is `bert(11)` of tests/onnx/onnx_checks/modern.py.
#[test]
fn a_network_reads_its_tokens_and_mask_at_each_run() {
    let (device, stream) = open();
    let model = Model::from_bytes(include_bytes!("data/encoder.onnx").to_vec()).unwrap();
    assert_eq!(model.open_sizes(), ["batch", "sequence"]);
    assert!(refusal(Network::<f32>::new(&device, &model, 1)).contains("no size is given for [\"sequence\"]"));
    assert!(refusal(Network::<f32>::with_sizes(&device, &model, 1, &[("length", 4)])).contains("\"length\""));
    let network = Network::<f32>::with_sizes(&device, &model, 1, &[("sequence", 4)]).unwrap();
    assert_eq!(network.input_types(), [Some(Integer::I64); 2]);

    let [tokens, mask] = [[0; 4], [1, 1, 1, 0]].map(|values| stream.upload::<i64>(&values).unwrap());
    let (states, floats) = (stream.zeros(4 * 32).unwrap(), stream.zeros(8).unwrap());
    assert!(refusal(network.bind(&stream, &[&floats, &floats], &[&states])).contains("`Input::I64`"));
    let binding =
        network.bind_inputs(&stream, &[Input::I64(&tokens), Input::I64(&mask)], &[&states]).unwrap();
    let first_features = |values: [i64; 4]| {
        stream.write(&tokens, &values).and_then(|()| binding.run()).unwrap();
        Vec::from_iter(stream.download(&states).unwrap().into_iter().step_by(32))
    };
    let (found, by_onnx_runtime) = (first_features([7, 49, 0, 3]), [0.06821, -0.40013, -0.21021, -0.60053]);
    assert!(found.iter().zip(by_onnx_runtime).all(|(x, y)| (x - y).abs() < 1e-4), "{found:?}");
    let other = first_features([7, 49, 0, 20]);
    assert!(other[..3] == found[..3] && other[3] != found[3], "a masked token reaches only its own state");
    assert!(first_features([7, 50, 0, 3])[1].is_nan());
}

#[test]
fn a_network_refuses_shapes_and_buffers_that_do_not_fit() {
    let ((device, stream), model) = (open(), branches());
    assert!(
        refusal(Network::<f32>::with_shapes(&device, &model, &[&[1, 3, 8, 9]])).contains("[batch, 3, 9, 9]")
    );
    assert!(refusal(Network::<f32>::new(&device, &model, 0)).contains("is empty"));
    assert!(refusal(Model::open("absent.onnx")).starts_with("absent.onnx: "));
    let (network, memory) = (Network::<f32>::new(&device, &model, 1).unwrap(), stream.zeros(300).unwrap());
    for (output, cause) in [(256..271, "has 15 elements"), (257..273, "16 bytes"), (240..256, "overlaps")] {
        let (input, output) = (memory.slice(..243).unwrap(), memory.slice(output).unwrap());
        assert!(refusal(network.bind(&stream, &[&input], &[&output])).contains(cause));
    }
    assert!(refusal(network.bind(&stream, &[], &[])).contains("it has 1 inputs"));
}

fn sines(len: usize, phase: f32) -> Vec<f32> {
    (0..len).map(|at| 0.5 * (at as f32 * 1.7 + phase).sin()).collect()
}

/// The expected values are PyTorch's, from `nn.LSTM(2, 2)` and `nn.GRU(2, 2)` with these weights.
#[test]
fn an_rnn_takes_pytorchs_layout() {
    let (device, stream) = open();
    for (cell, gate_rows, expected) in [
        (Cell::Lstm, 8, [-0.031084, -0.150534, 0.112784, -0.232743]),
        (Cell::Gru, 6, [-0.021356, -0.095865, 0.200372, -0.293204]),
    ] {
        let (ih, hh, bias_ih, bias_hh) = (
            sines(2 * gate_rows, 0.0),
            sines(2 * gate_rows, 1.0),
            sines(gate_rows, 2.0),
            sines(gate_rows, 3.0),
        );
        let weights = RnnWeights::new(&ih, &hh).biases(&bias_ih, &bias_hh);
        let plan = RnnPlan::new(&device, &Rnn::new(cell, 2, 2), &[weights], 2, 1).unwrap();
        let (input, output) = (stream.upload(&sines(4, 4.0)).unwrap(), stream.zeros(4).unwrap());
        plan.bind(&stream, &RnnBuffers::new(&input, &output)).unwrap().run().unwrap();
        let actual = stream.download(&output).unwrap();
        assert!(actual.iter().zip(expected).all(|(x, y): (_, f32)| (x - y).abs() < 1e-6), "{actual:?}");
    }
}

#[test]
fn a_sequence_fed_in_chunks_of_changing_lengths_gives_the_same_results() {
    let ((device, stream), rnn) = (open(), Rnn::new(Cell::Lstm, 4, 4).layers(2));
    let (ih, hh, all) = (sines(64, 0.0), sines(64, 1.0), sines(7 * 4, 2.0));
    let run = |steps: usize, chunks: &[usize]| {
        let plan = RnnPlan::new(&device, &rnn, &[RnnWeights::new(&ih, &hh); 2], steps, 1).unwrap();
        let [input, output, h, c] = [4 * steps, 4 * steps, 8, 8].map(|len| stream.zeros::<f32>(len).unwrap());
        let (lengths, mut rest, mut outputs) = (stream.zeros(1).unwrap(), &all[..], Vec::new());
        let buffers = RnnBuffers::new(&input, &output).h_0(&h).h_n(&h).c_0(&c).c_n(&c).lengths(&lengths);
        let binding = plan.bind(&stream, &buffers).unwrap();
        for &length in chunks {
            // What lies past the end has no effect.
            let chunk =
                [rest.split_off(..4 * length).unwrap(), &vec![f32::NAN; 4 * (steps - length)]].concat();
            stream.write(&input, &chunk).and(stream.write(&lengths, &[length as i32])).unwrap();
            binding.run().unwrap();
            let actual = stream.download(&output).unwrap();
            assert!(actual[4 * length..].iter().all(|&x| x == 0.0));
            outputs.extend_from_slice(&actual[..4 * length]);
        }
        [outputs, stream.download(&h).unwrap(), stream.download(&c).unwrap()].concat()
    };
    let (whole, chunked) = (run(7, &[7]), run(4, &[4, 0, 1, 2]));
    assert!(whole.iter().zip(&chunked).all(|(x, y)| (x - y).abs() < 1e-6 && *x != 0.0), "{chunked:?}");
}

#[test]
fn an_rnn_counts_to_a_hundred_thousand() {
    const STEPS: usize = 100_000;
    let (device, stream) = open();
    let plan =
        RnnPlan::new(&device, &Rnn::new(Cell::Relu, 1, 1), &[RnnWeights::new(&[1.0], &[1.0])], STEPS, 1)
            .unwrap();
    let (input, output) = (stream.upload(&vec![1.0f32; STEPS]).unwrap(), stream.zeros(STEPS).unwrap());
    plan.bind(&stream, &RnnBuffers::new(&input, &output)).unwrap().run().unwrap();
    assert!(stream.download(&output).unwrap().into_iter().eq((1..=STEPS).map(|count| count as f32)));
}

#[test]
fn an_rnns_mistakes_are_refused_with_their_cause() {
    let ((device, stream), rnn, values) = (open(), Rnn::new(Cell::Gru, 4, 4), [0f32; 48]);
    let plan = |rnn: Rnn, weights: &[RnnWeights<f32>], steps| RnnPlan::new(&device, &rnn, weights, steps, 1);
    let weights = RnnWeights::new(&values, &values);
    assert!(refusal(plan(rnn, &[weights], 0)).contains("`steps` is 0"));
    assert!(refusal(plan(rnn.layers(2), &[weights], 2)).contains("needs 2 sets of weights"));
    assert!(
        refusal(plan(rnn.layers(2).bidirectional(true), &[weights; 4], 2))
            .contains("weight_ih_l1 needs 96 elements, and has 48")
    );
    let (plan, [x, y, short]) =
        (plan(rnn, &[weights], 2).unwrap(), [8, 8, 4].map(|len| stream.zeros(len).unwrap()));
    for (buffers, cause) in [
        (RnnBuffers::new(&x, &short), "the output is [2, 1, 4], and its buffer has 4"),
        (RnnBuffers::new(&x, &x), "the output overlaps another buffer, the input"),
        (RnnBuffers::new(&x, &y).h_n(&y.slice(4..).unwrap()), "h_n overlaps"),
        (RnnBuffers::new(&x, &y).h_0(&x.slice(1..5).unwrap()), "h_0 is null, or does not start on 16 bytes"),
        (RnnBuffers::new(&x, &y).c_0(&short), "only an LSTM has a cell state"),
        (RnnBuffers::new(&x, &y).lengths(&stream.zeros(2).unwrap()), "a batch of 1 needs 1 lengths"),
    ] {
        assert!(refusal(plan.bind(&stream, &buffers)).contains(cause), "{cause}");
    }
}
