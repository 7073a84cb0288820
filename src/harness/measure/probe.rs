//! Has the worker load and try each library once. Loading can abort, and so is not done in this process.

use std::collections::HashMap;
use std::convert::Infallible;

use super::channel::{Entry, Named};
use super::trial::Options;
use super::worker::Worker;
use crate::harness::implementation::{Implementation, Library, LoadedLibrary, Preferences, registry};
use crate::harness::store::{Outcome, Status};
use crate::harness::workload::{Group, NetworkSpec};
use crate::net::Single;
use crate::problem::{ConvAxis, Gemm, Window};

pub struct Prober<'a> {
    pub worker: &'a mut Worker,
    results: HashMap<&'static str, Result<LoadedLibrary, String>>,
}

impl<'a> Prober<'a> {
    pub fn new(worker: &'a mut Worker) -> Self {
        Self { worker, results: HashMap::new() }
    }

    /// A failure says how to get the library.
    pub fn probe(&mut self, library: Library) -> Result<LoadedLibrary, String> {
        let try_first_user = || {
            let (_, user) = registry::libraries()
                .into_iter()
                .find(|(known, _)| *known == library)
                .expect("it is built in");
            try_out(self.worker, &*user).map_err(|why| format!("{why}. {}", library.how_to_get()))
        };
        self.results.entry(library.name).or_insert_with(try_first_user).clone()
    }
}

/// A library loads even on a GPU that it has no kernels for. Only running something shows that.
fn try_out(worker: &mut Worker, user: &dyn Implementation) -> Result<LoadedLibrary, String> {
    let library = worker.probe(user).map_err(|error| error.to_string())?;
    let mut group = Group::new(String::new(), vec![Gemm::new(16, 16, 16, 1).expect("it is small")]);
    // One that a run with no network does not offer takes only networks.
    if !user.is_offered(&[]) {
        let window = Window::of(&[ConvAxis { taps: 1, ..ConvAxis::whole(16) }]);
        let (has_bias, has_relu, are_channels_last) = Default::default();
        let convolution = Single {
            images: 1,
            channels: 16,
            filters: 16,
            groups: 1,
            window,
            has_bias,
            has_relu,
            are_channels_last,
        };
        group.network = Some(NetworkSpec::Logged(convolution));
    }
    let preferences = Preferences { max_solutions: Some(1), ..Preferences::default() };
    let options = Options { preferences, ..Options::default() };
    let entry =
        Entry { implementation: Named::of(user), options, is_on_cpu: library.is_on_cpu, cache_bytes: None };
    let mut outcome = Outcome::bare(Status::Failed, "");
    let Ok(()) = worker.run::<Infallible>(&group, &[entry], &mut |_, finished| {
        outcome = finished;
        Ok(())
    });
    match outcome.status {
        Status::Failed if worker.has_hung() => Err(format!("{}: {}", library.path, outcome.note)),
        Status::Failed | Status::Unsupported => {
            Err(format!("{} seems to have no f32 kernels for this device: {}", library.path, outcome.note))
        }
        _ => Ok(library),
    }
}
