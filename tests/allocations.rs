//! A run on the CPU allocates nothing. This is a program of its own, so that no other test's thread is counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use wavefill::{Activation, Buffers, Device, Plan, Product};

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller upholds the same contract as the system's allocator requires.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract as the system's allocator requires.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_run_on_the_cpu_allocates_nothing() -> wavefill::Result<()> {
    let device = Device::open("cpu")?;
    let stream = device.stream()?;
    let products = [
        Product::new(200, 196, 300).activation(Activation::Gelu),
        Product::new(70, 50, 90).trans_a(true).trans_b(true),
        Product::new(1, 2, 500_000),
        Product::new(2, 3, 2).count(1000),
    ];
    let input = stream.upload(&vec![1f32; 1_000_000])?;
    let outputs = products.iter().map(|_| stream.zeros(200 * 196)).collect::<wavefill::Result<Vec<_>>>()?;
    let buffers = Vec::from_iter(outputs.iter().map(|c| Buffers::new(&input, &input, c)));
    let binding = Plan::<f32>::new(&device, &products)?.bind(&stream, &buffers)?;
    // The worker threads allocate as they start, so wait for that to end.
    std::thread::sleep(Duration::from_millis(500));

    let before = ALLOCATIONS.load(Ordering::Relaxed);
    (0..20).try_for_each(|_| binding.run())?;
    assert_eq!(ALLOCATIONS.load(Ordering::Relaxed), before);
    assert_eq!(stream.download(&outputs[2])?[..2], [500_000.0; 2]);
    Ok(())
}
