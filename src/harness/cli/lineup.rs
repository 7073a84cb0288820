//! Which implementations run, and which of them speed-ups compare.

use std::convert::Infallible;

use wildmatch::WildMatch;

use super::arguments::{Measuring, Selection};
use super::filter::Filter;
use super::survey::Target;
use super::warn;
use super::workloads::groups;
use crate::arch::{Family, Precision, Vendor};
use crate::backend::{DeviceInfo, emulator};
use crate::harness::implementation::{Implementation, Library, Peer, Preferences, Strategy};
use crate::harness::measure::{Entry, Options, Worker};

use crate::error::Error;
use crate::harness::store::{Comparison, Outcome, Status, ablation_prefix};
use crate::harness::workload::{Group, NetworkSpec, Suite};
use crate::kernels::Element;
use crate::net::Single;
use crate::plan::Rule;
use crate::problem::{ConvAxis, Gemm, Window};

pub struct Lineup {
    pub entrants: Vec<Entrant>,
    pub comparison: Comparison,
}

pub struct Entrant {
    pub implementation: Implementation,
    /// Whose `library` is, unless it is a plug-in.
    peer: Option<Peer>,
    library: Option<Library>,
    /// Whether the user asked for it, so that it runs on every suite.
    is_named: bool,
}

enum Obstacle {
    /// It could not run on this device, whatever was installed.
    Device(String),
    Missing(String),
}

/// Has the worker load each library once. Loading can abort, and so is not done in this process.
pub struct Libraries<'a> {
    worker: &'a mut Worker,
    known: Vec<(Peer, Result<Library, String>)>,
}

impl<'a> Libraries<'a> {
    pub fn new(worker: &'a mut Worker) -> Self {
        Self { worker, known: Vec::new() }
    }

    pub fn probe(&mut self, peer: Peer) -> &Result<Library, String> {
        let place = self.known.iter().position(|(known, _)| *known == peer).unwrap_or_else(|| {
            let user = match peer {
                Peer::Blas(vendor) => Implementation::Blas(vendor, Strategy::Loop),
                Peer::BlasLt(_) => Implementation::Searched(peer),
                Peer::Dnn(vendor) => Implementation::Dnn(vendor),
                Peer::Magma => Implementation::Magma,
                Peer::Clblast => Implementation::Clblast(Strategy::Loop),
                Peer::Cpu(library) => Implementation::CpuLibrary(library, library.drives[0]),
            };
            let found = self.try_out(&user).map_err(|why| format!("{why}. {}", peer.how_to_get()));
            self.known.push((peer, found));
            self.known.len() - 1
        });
        &self.known[place].1
    }

    /// A library loads even on a GPU that it has no kernels for. Only a product shows that.
    fn try_out(&mut self, user: &Implementation) -> Result<Library, String> {
        let library = self.worker.probe(user).map_err(|error| error.to_string())?;
        let mut group = Group::new(String::new(), vec![Gemm::new(16, 16, 16, 1).expect("it is small")]);
        if let Implementation::Dnn(_) = user {
            let window = Window::of(&[ConvAxis { taps: 1, ..ConvAxis::whole(16) }]);
            let (has_bias, has_relu, are_channels_last) = Default::default();
            group.network = Some(NetworkSpec::Logged(Single {
                images: 1,
                channels: 16,
                filters: 16,
                groups: 1,
                window,
                has_bias,
                has_relu,
                are_channels_last,
            }));
        }
        let preferences = Preferences { most_solutions: Some(1), ..Preferences::default() };
        let options = Options { preferences, ..Options::default() };
        let entry = Entry { implementation: user, options, is_on_cpu: library.is_on_cpu, cache_bytes: None };
        let mut outcome = Outcome::bare(Status::Failed, "");
        let Ok(()) = self.worker.run::<Infallible>(&group, &[entry], &mut |_, own| {
            outcome = own;
            Ok(())
        });
        match outcome.status {
            Status::Failed if self.worker.has_hung() => Err(format!("{}: {}", library.path, outcome.note)),
            Status::Failed | Status::Unsupported => Err(format!(
                "{} seems to have no f32 kernels for this device: {}",
                library.path, outcome.note
            )),
            _ => Ok(library),
        }
    }

    fn admit(&mut self, implementation: &Implementation, target: &Target) -> Result<Entrant, Obstacle> {
        let mut peer = implementation.peer();
        let library = match (implementation, peer, &target.info) {
            (Implementation::Plugin { path, .. }, ..) => {
                let file = format!("{}: ", path.display());
                // The system's loader names the file too.
                let cannot = |error: Error| {
                    Obstacle::Missing(file.clone() + error.to_string().trim_start_matches(&file))
                };
                Some(self.worker.probe(implementation).map_err(cannot)?)
            }
            (Implementation::AsLogged, _, DeviceInfo { vendor: None, id, .. }) => {
                let needed = if target.info.has_host_memory { "a GPU" } else { "HIP or CUDA" };
                return Err(Obstacle::Device(format!("it needs {needed}, and the device is {id}")));
            }
            (Implementation::AsLogged, _, &DeviceInfo { vendor: Some(vendor), .. }) => {
                target.no_blas.clone().map_or(Ok(()), |why| Err(Obstacle::Missing(why)))?;
                peer = Some(Peer::BlasLt(vendor));
                self.probe(Peer::BlasLt(vendor)).clone().ok()
            }
            (_, None, _) => None,
            (_, Some(peer), info) if peer.runs_on(info) => match peer {
                Peer::Blas(_) => {
                    target.no_blas.clone().map_or(Ok(None), |why| Err(Obstacle::Missing(why)))?
                }
                _ => {
                    let missing = |why| Obstacle::Missing(format!("{peer} was not loaded: {why}"));
                    Some(self.probe(peer).clone().map_err(missing)?)
                }
            },
            (_, Some(peer), DeviceInfo { id, .. }) => {
                return Err(Obstacle::Device(format!(
                    "it needs {}, and the device is {id}",
                    peer.needed_device()
                )));
            }
        };
        Ok(Entrant { implementation: implementation.clone(), peer, library, is_named: false })
    }
}

impl Entrant {
    /// `is_beyond_cpu` is for a suite that a CPU would take too long over.
    pub fn runs_on(&self, suite: &Suite, target: &Target, is_beyond_cpu: bool) -> bool {
        match self.implementation {
            Implementation::Cudnn(_) => suite.has_rnns(),
            // Each of its algorithms has a row of its own.
            Implementation::Dnn(Vendor::Nvidia) if suite.has_rnns() => self.is_named,
            Implementation::Dnn(_) => suite.has_networks(),
            Implementation::ModelledGpu => true,
            ref own if suite.has_networks() && !own.runs_networks() => false,
            Implementation::CpuLibrary(..) if suite.has_networks() => target.info.is_native_cpu(),
            _ if self.is_named => true,
            Implementation::AsLogged => suite.is_log(),
            Implementation::Cpu => !is_beyond_cpu,
            _ => true,
        }
    }

    pub fn is_on_cpu(&self) -> bool {
        self.implementation == Implementation::Cpu
            || self.library.as_ref().is_some_and(|library| library.is_on_cpu)
    }

    /// A plug-in's description need not change with its code.
    pub fn plugin_build(&self) -> Option<(String, String)> {
        let Implementation::Plugin { name, path } = &self.implementation else { return None };
        let hash = xxhash_rust::xxh3::xxh3_64(&std::fs::read(path).ok()?);
        Some((format!("build of plug-in {name}"), format!("{hash:016x}")))
    }

    /// For the run's record.
    pub fn library_version(&self) -> Option<(String, String)> {
        let name =
            self.peer.map_or_else(|| format!("plug-in {}", self.implementation), |peer| peer.to_string());
        Some((name, self.library.as_ref()?.version.clone()))
    }
}

impl Lineup {
    pub fn new(
        selection: &Selection,
        measuring: &Measuring,
        suites: &[Suite],
        target: &Target,
        worker: &mut Worker,
    ) -> Result<Self, String> {
        let known = known(selection, measuring, suites, target)?;
        let names: Vec<_> = known.iter().map(ToString::to_string).collect();
        let filter = |flag, values| Filter::new(flag, values, &names, WildMatch::new_case_insensitive);
        let chosen = filter("--impl", &selection.implementations)?;
        let (subject, baseline) =
            (filter("--subject", measuring.subject.as_slice())?, filter("--baseline", &measuring.baselines)?);

        let shares_cores = !target.info.is_gpu && !target.is_emulated();
        let is_named = |known: &Implementation| {
            let patterns = [&chosen, &subject, &baseline].into_iter().flat_map(|filter| &filter.0);
            // Beside another device, a pattern such as `*-loop` does not mean the CPU's libraries.
            let needs_a_name = !shares_cores && matches!(known, Implementation::CpuLibrary(..));
            patterns
                .filter(|pattern| !(needs_a_name && pattern.to_string().starts_with('*')))
                .any(|pattern| pattern.matches(&known.to_string()))
        };
        let is_wanted = |known: &&Implementation| {
            // A library that a run began without cannot join it.
            let is_late = known.peer().is_some()
                && measuring
                    .began_with
                    .as_ref()
                    .is_some_and(|scope| !scope.implementations.contains(&known.to_string()));
            let is_by_default = match known {
                Implementation::CpuLibrary(..) => shares_cores,
                Implementation::ModelledGpu => selection.device.is_none(),
                other => !other.is_ablation(),
            };
            let is_usual = chosen.0.is_empty() && is_by_default && !is_late;
            is_usual || is_named(known) || matches!(known, Implementation::Plugin { .. })
        };
        if let Err(why) = &target.arch {
            if known.iter().filter(is_wanted).any(|wanted| matches!(wanted, Implementation::Ours(_))) {
                return Err(format!(
                    "{why}\nOr pass --device cpu to run on the CPU, --device host to emulate the kernels, or --impl to run only peers."
                ));
            }
            warn(why.clone());
        }

        let (mut libraries, mut entrants, mut barred) = (Libraries::new(worker), Vec::new(), Vec::new());
        for wanted in known.iter().filter(is_wanted) {
            match (libraries.admit(wanted, target), wanted) {
                (Ok(entrant), _) => entrants.push(Entrant { is_named: is_named(wanted), ..entrant }),
                (Err(Obstacle::Missing(why)), Implementation::Plugin { name, .. }) => {
                    return Err(format!("--plugin {name}: {why}"));
                }
                (Err(obstacle), _) => barred.push((wanted, obstacle)),
            }
        }
        // What the user could install comes first.
        barred.sort_by_key(|(_, obstacle)| matches!(obstacle, Obstacle::Device(_)));
        for (flag, filter) in [("--impl", &chosen), ("--subject", &subject), ("--baseline", &baseline)] {
            for pattern in &filter.0 {
                if !entrants.iter().any(|entrant| pattern.matches(&entrant.implementation.to_string()))
                    && let Some((_, Obstacle::Device(why) | Obstacle::Missing(why))) =
                        barred.iter().find(|(wanted, _)| pattern.matches(&wanted.to_string()))
                {
                    return Err(format!("{flag} {pattern}: {why}"));
                }
            }
        }
        let (mut comparison, mut warnings) = (comparison(&entrants, &subject, &baseline)?, Vec::new());
        for (wanted, obstacle) in barred {
            match (wanted, obstacle) {
                // These are named beside each speed-up.
                (Implementation::CpuLibrary(library, _), _) if shares_cores => {
                    _ = comparison.missing.insert(library.name.into(), library.to_install().into())
                }
                (_, Obstacle::Missing(why)) => {
                    comparison
                        .missing
                        .extend(wanted.peer().map(|baseline| (baseline.to_string(), String::new())));
                    warnings.push(why);
                }
                _ => {}
            }
        }
        // It was the fastest grouped GEMM on the recorded cards, and only a plug-in runs it.
        let is_default = chosen.0.is_empty() && selection.plugins.is_empty();
        if is_default && target.info.vendor == Some(Vendor::Nvidia) && !suites.iter().all(Suite::has_networks)
        {
            comparison.missing.insert("CUTLASS".into(), String::new());
        }
        if let Some(scope) = &measuring.began_with {
            comparison.missing = scope.comparison.missing.clone();
        }
        warnings.dedup();
        warnings.into_iter().for_each(|why| warn(format!("{why}. The run goes on without it")));
        Ok(Self { comparison, entrants })
    }

    pub fn has(&self, implementation: &Implementation) -> bool {
        self.entrants.iter().any(|entrant| entrant.implementation == *implementation)
    }
}

/// Every name that can be asked for on this device and these suites, in the order that they run.
fn known(
    selection: &Selection,
    measuring: &Measuring,
    suites: &[Suite],
    target: &Target,
) -> Result<Vec<Implementation>, String> {
    let (arch, all) = (target.arch.as_ref().ok(), || groups(suites).map(|(_, group)| group));
    let is_used = |precision: &Precision| {
        arch.is_some_and(|arch| {
            all().any(|group| {
                Element::of(group.dtype()).map_or(Precision::Half, |own| arch.serving(own.precision))
                    == *precision
            })
        })
    };
    let precisions: Vec<_> = Precision::ALL.into_iter().filter(is_used).collect();
    let mut known =
        Implementation::built_in(arch.and_then(|arch| Some(arch.gpu()?.family)).as_slice(), &precisions);
    known.retain(|one| {
        *one != Implementation::ModelledGpu || (measuring.is_timed && target.info.is_native_cpu())
    });
    if !all().any(Group::could_be_experts) {
        known.retain(|one| *one != Implementation::Ours(Rule::Experts));
    }
    known.retain(|one| {
        let is_taken = selection.plugins.iter().any(|(name, _)| name.eq_ignore_ascii_case(&one.to_string()));
        let applies = match one {
            Implementation::AsLogged => Suite::is_log,
            Implementation::Clblast(_) | Implementation::CpuLibrary(..) => |_: &Suite| true,
            Implementation::Cudnn(_) => Suite::has_rnns,
            _ => Suite::has_networks,
        };
        !one.yields_its_name() || (!is_taken && suites.iter().any(applies))
    });
    for (name, path) in &selection.plugins {
        let lowercase = name.to_lowercase();
        let built_in = Implementation::built_in(&Family::ALL, &Precision::ALL).into_iter();
        let mut others = built_in.filter(|one| !one.yields_its_name()).chain(known.clone());
        if others.any(|other| other.to_string().to_lowercase() == lowercase) {
            return Err(format!("--plugin {name}: another implementation has that name"));
        }
        if let Some(prefix) = ablation_prefix(&lowercase) {
            return Err(format!("--plugin {name}: names that start with `{prefix}` are wavefill's own"));
        }
        let last = known.iter().position(|one| *one == Implementation::Cpu).expect("it is built in");
        known.insert(last, Implementation::Plugin { name: name.clone(), path: path.clone() });
    }
    Ok(known)
}

fn comparison(entrants: &[Entrant], subject: &Filter, baseline: &Filter) -> Result<Comparison, String> {
    let all = || entrants.iter().map(|entrant| &entrant.implementation);
    let subject = match all().filter(|one| subject.names(&one.to_string())).collect::<Vec<_>>()[..] {
        [] => &Implementation::WAVEFILL,
        [one] => one,
        [first, second, ..] => {
            return Err(format!("--subject names one implementation, not both {first} and {second}"));
        }
    };
    // Our kernels under one rule are no baseline of the same under another.
    let is_peer = |other: &Implementation| {
        !(other.is_ablation() || (subject.is_ablation() && *other == Implementation::WAVEFILL))
    };
    let is_baseline = |other: &&Implementation| {
        *other != subject
            && if baseline.0.is_empty() { is_peer(other) } else { baseline.names(&other.to_string()) }
    };
    let baselines: Vec<_> = all().filter(is_baseline).map(ToString::to_string).collect();
    if !baseline.0.is_empty() && baselines.is_empty() {
        return Err(format!(
            "--baseline names only {subject}, which is the subject; choose another with --subject"
        ));
    }
    if !baseline.0.is_empty() && !all().any(|one| one == subject) {
        return Err(format!(
            "--baseline has nothing to be compared with: add {subject} to --impl, or pass --subject"
        ));
    }
    Ok(Comparison {
        subject: subject.to_string(),
        baselines,
        is_chosen: !baseline.0.is_empty(),
        ..Comparison::default()
    })
}

/// Whether the user has named a rule that only a GPU's kernels have.
pub fn names_gpu_rule(selection: &Selection, measuring: &Measuring) -> bool {
    let all = Implementation::built_in(&[emulator::default_arch().family], &Precision::ALL);
    let named = [&selection.implementations[..], measuring.subject.as_slice(), &measuring.baselines].concat();
    let mut patterns = named
        .iter()
        .flat_map(|list| list.split(','))
        .map(|name| WildMatch::new_case_insensitive(name.trim()));
    patterns.any(|pattern| all.iter().any(|one| one.needs_gpu_kernels() && pattern.matches(&one.to_string())))
}
