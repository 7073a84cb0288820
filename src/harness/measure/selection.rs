//! Selects the implementations that run, and the subject and baselines of the speed-ups.

use std::rc::Rc;

use wildmatch::WildMatch;

use super::arguments::{RunArguments, TimingArguments};
use super::probe::Prober;
use super::target::Target;
use super::worker::Worker;
use crate::arch::{Precision, Vendor};
use crate::backend::emulator;
use crate::harness::implementation::blas::VendorBlas;
use crate::harness::implementation::{
    Implementation, Implementations, Install, LoadedLibrary, PluginFile, Role, RunsOn, Support, WAVEFILL,
    cpu, registry,
};
use crate::harness::store::{Comparison, ablation_prefix};
use crate::harness::workload::{Filter, Suite, Warn, groups};
use crate::kernels::Element;
use crate::plan::Rule;

pub struct Selection {
    pub implementations: Vec<Selected>,
    pub comparison: Comparison,
}

pub struct Selected {
    pub implementation: Rc<dyn Implementation>,
    pub name: String,
    /// The library or plug-in that the worker loaded for it, with the name that `run.json` records.
    pub loaded: Option<(String, LoadedLibrary)>,
    /// Whether the user asked for it by name.
    is_named: bool,
}

/// Why an implementation cannot run.
enum Obstacle {
    /// It does not support this device, whatever is installed.
    Device(String),
    /// Its library or plug-in could not be loaded.
    Missing(String),
}

impl Selected {
    /// With `is_too_large_for_cpu`, an implementation on the CPU runs only if the user named it.
    pub fn runs_on(&self, suite: &Suite, target: &Target, is_too_large_for_cpu: bool) -> bool {
        match self.implementation.supports(suite, &target.info) {
            Support::No => false,
            Support::IfNamed => self.is_named,
            Support::Yes => self.is_named || !(is_too_large_for_cpu && self.implementation.is_on_cpu()),
        }
    }

    pub fn role(&self) -> Role<'_> {
        self.implementation.role()
    }

    pub fn is_on_cpu(&self) -> bool {
        self.implementation.is_on_cpu() || self.loaded.as_ref().is_some_and(|(_, library)| library.is_on_cpu)
    }
}

/// Loads the library or plug-in that an implementation needs, and returns the value of [`Selected::loaded`].
fn load(
    implementation: &dyn Implementation,
    target: &Target,
    prober: &mut Prober,
) -> Result<Option<(String, LoadedLibrary)>, Obstacle> {
    let device = &target.info;
    let require = |needed: RunsOn| {
        let why = || format!("it needs {}, and the device is {}", needed.describe(device), device.id);
        if needed.includes(device) { Ok(()) } else { Err(Obstacle::Device(why())) }
    };
    // The vendor's classic BLAS was already loaded, with its runtime.
    let require_blas = || target.blas_error.clone().map_or(Ok(()), |why| Err(Obstacle::Missing(why)));
    match (implementation.role(), implementation.library()) {
        (Role::Plugin(path), _) => {
            let file = format!("{}: ", path.display());
            // The dynamic loader's message may already start with the file's name.
            let missing = |error: crate::Error| {
                Obstacle::Missing(file.clone() + error.to_string().trim_start_matches(&file))
            };
            let library = prober.worker.probe(implementation).map_err(missing)?;
            Ok(Some((format!("plug-in {}", implementation.name()), library)))
        }
        (Role::AsLogged, _) => {
            require(RunsOn::AnyGpu).and_then(|()| require_blas())?;
            let lt = device.vendor.map(|vendor| VendorBlas::Lt(vendor).library());
            Ok(lt.and_then(|lt| Some((lt.name.into(), prober.probe(lt).ok()?))))
        }
        (_, None) => Ok(None),
        (_, Some(library)) => {
            require(library.runs_on)?;
            if device.vendor.is_some_and(|vendor| library == VendorBlas::Classic(vendor).library()) {
                return require_blas().map(|()| None);
            }
            let missing = |why| Obstacle::Missing(format!("{} was not loaded: {why}", library.name));
            Ok(Some((library.name.into(), prober.probe(library).map_err(missing)?)))
        }
    }
}

impl Selection {
    pub fn new(
        arguments: &RunArguments,
        timing: &TimingArguments,
        suites: &[Suite],
        target: &Target,
        worker: &mut Worker,
        warn: Warn,
    ) -> Result<Self, String> {
        let mut wanted = offered(arguments, timing, suites, target)?;
        let names = Vec::from_iter(wanted.iter().map(|implementation| implementation.name()));
        let filter = |flag, values| {
            Filter::new(flag, values, &names, WildMatch::new_case_insensitive).map(|filter| (flag, filter))
        };
        let filters = [
            filter("--impl", &arguments.implementations)?,
            filter("--subject", timing.subject.as_slice())?,
            filter("--baseline", &timing.baselines)?,
        ];
        let [(_, chosen), (_, subject), (_, baseline)] = &filters;
        let patterns =
            || filters.iter().flat_map(|(flag, filter)| filter.0.iter().map(move |pattern| (flag, pattern)));

        let is_cpu_run = !target.info.is_gpu && !target.is_emulated();
        // With a GPU or the emulator, a CPU library runs only when named, and a pattern such as `*-loop` does not
        // count.
        let must_be_named = |implementation: &dyn Implementation| {
            !is_cpu_run && implementation.is_on_cpu() && implementation.library().is_some()
        };
        let is_named = |implementation: &dyn Implementation| {
            patterns().any(|(_, pattern)| {
                pattern.matches(&implementation.name())
                    && !(must_be_named(implementation) && pattern.to_string().starts_with('*'))
            })
        };
        wanted.retain(|implementation| {
            // A library that was absent when a run began does not join it on resuming.
            let resumed = timing.resumed_scope.as_ref().filter(|_| implementation.library().is_some());
            let was_absent =
                resumed.is_some_and(|scope| !scope.implementations.contains(&implementation.name()));
            let is_default = match implementation.role() {
                Role::Plugin(_) => return true,
                Role::ModelledGpu => arguments.device.is_none(),
                role => !role.is_ablation() && !must_be_named(&**implementation),
            };
            (chosen.0.is_empty() && is_default && !was_absent) || is_named(&**implementation)
        });
        if let Err(why) = &target.arch {
            if wanted.iter().any(|implementation| matches!(implementation.role(), Role::Wavefill(_))) {
                return Err(format!(
                    "{why}\nOr pass --device cpu to run on the CPU, --device host to emulate the kernels, \
                     or --impl to run only baselines."
                ));
            }
            warn(why.clone());
        }

        let (mut prober, mut implementations, mut left_out) = (Prober::new(worker), Vec::new(), Vec::new());
        for implementation in wanted {
            let (name, is_named) = (implementation.name(), is_named(&*implementation));
            match (load(&*implementation, target, &mut prober), implementation.role()) {
                (Ok(loaded), _) => implementations.push(Selected { implementation, name, loaded, is_named }),
                (Err(Obstacle::Missing(why)), Role::Plugin(_)) => {
                    return Err(format!("--plugin {name}: {why}"));
                }
                (Err(obstacle), _) => left_out.push((name, implementation.library(), obstacle)),
            }
        }
        // Prefer to report an obstacle that the user can fix by installing something.
        left_out.sort_by_key(|(.., obstacle)| matches!(obstacle, Obstacle::Device(_)));
        for (flag, pattern) in patterns() {
            if !implementations.iter().any(|selected| pattern.matches(&selected.name))
                && let Some((.., Obstacle::Device(why) | Obstacle::Missing(why))) =
                    left_out.iter().find(|(name, ..)| pattern.matches(name))
            {
                return Err(format!("{flag} {pattern}: {why}"));
            }
        }

        let (mut comparison, mut warnings) = (comparison(&implementations, subject, baseline)?, Vec::new());
        for (_, library, obstacle) in left_out {
            let Obstacle::Missing(why) = obstacle else { continue };
            match library.map(|library| (library.name, library.install)) {
                // Missing CPU libraries are listed beside each speed-up, so they need no warning.
                Some((name, Install::CondaPackage(package))) if is_cpu_run => {
                    comparison.missing.insert(name.into(), package.into());
                }
                Some((name, Install::PipPackage(_))) if is_cpu_run => {
                    comparison.missing.insert(name.into(), String::new());
                }
                other => {
                    comparison.missing.extend(other.map(|(name, _)| (name.into(), String::new())));
                    warnings.push(why);
                }
            }
        }
        // CUTLASS was the fastest grouped GEMM on the recorded cards, and only a plug-in runs it.
        let is_default = chosen.0.is_empty() && arguments.plugins.is_empty();
        if is_default && target.info.vendor == Some(Vendor::Nvidia) && !suites.iter().all(Suite::has_networks)
        {
            comparison.missing.insert("CUTLASS".into(), String::new());
        }
        if let Some(scope) = &timing.resumed_scope {
            comparison.missing = scope.comparison.missing.clone();
        }
        warnings.dedup();
        warnings.into_iter().for_each(|why| warn(format!("{why}. The run goes on without it")));
        Ok(Self { comparison, implementations })
    }
}

/// Every implementation that can be asked for on this device and these suites, in the order that they run.
fn offered(
    arguments: &RunArguments,
    timing: &TimingArguments,
    suites: &[Suite],
    target: &Target,
) -> Result<Implementations, String> {
    let arch = target.arch.as_ref().ok();
    let precision_of = |dtype| match Element::of(dtype) {
        Ok(element) => arch.map(|arch| arch.effective_precision(element.precision)),
        Err(_) => arch.and(Some(Precision::Half)),
    };
    let used = Vec::from_iter(groups(suites).filter_map(|(_, group)| precision_of(group.dtype())));
    let precisions = Vec::from_iter(Precision::ALL.into_iter().filter(|precision| used.contains(precision)));
    let mut offered = registry::built_in(arch.and_then(|arch| arch.gpu().copied()).as_slice(), &precisions);
    let models_a_gpu = timing.is_timed && timing.profiled_calls.is_none() && target.info.is_native_cpu();
    offered.retain(|candidate| {
        candidate.is_offered(suites) && (candidate.role() != Role::ModelledGpu || models_a_gpu)
    });
    for (name, path) in &arguments.plugins {
        let lowercase = name.to_lowercase();
        let is_offered = offered.iter().any(|other| other.name().to_lowercase() == lowercase);
        if is_offered || registry::named(name).is_some() {
            return Err(format!("--plugin {name}: another implementation has that name"));
        }
        if let Some(prefix) = ablation_prefix(&lowercase) {
            return Err(format!("--plugin {name}: names that start with `{prefix}` are wavefill's own"));
        }
        let before_cpu =
            offered.iter().position(|other| other.name() == cpu::BUILT_IN).expect("it is always offered");
        offered.insert(before_cpu, Rc::new(PluginFile { name: name.clone(), path: path.clone() }));
    }
    Ok(offered)
}

fn comparison(all: &[Selected], subject: &Filter, baseline: &Filter) -> Result<Comparison, String> {
    let named = Vec::from_iter(all.iter().filter(|selected| subject.names(&selected.name)));
    if let [Selected { name: first, .. }, Selected { name: second, .. }, ..] = named[..] {
        return Err(format!("--subject names one implementation, not both {first} and {second}"));
    }
    let subject = named.first().map_or(WAVEFILL.name(), |selected| selected.name.clone());
    let is_ablation = named.first().is_some_and(|selected| selected.role().is_ablation());
    let is_chosen = !baseline.0.is_empty();
    // By default, our kernels under one tiling rule are not a baseline for our kernels under another.
    let is_default = |role: Role| !(role.is_ablation() || (is_ablation && role == Role::WAVEFILL));
    let is_baseline = |other: &&Selected| {
        other.name != subject
            && if is_chosen { baseline.names(&other.name) } else { is_default(other.role()) }
    };
    let baselines = Vec::from_iter(all.iter().filter(is_baseline).map(|other| other.name.clone()));
    if is_chosen && baselines.is_empty() {
        return Err(format!(
            "--baseline names only {subject}, which is the subject; choose another with --subject"
        ));
    }
    if is_chosen && !all.iter().any(|selected| selected.name == subject) {
        return Err(format!(
            "--baseline has nothing to be compared with: add {subject} to --impl, or pass --subject"
        ));
    }
    Ok(Comparison { subject, baselines, is_chosen, ..Comparison::default() })
}

/// Whether the user has named a tiling rule that only a GPU's kernels have.
pub fn names_gpu_rule(arguments: &RunArguments, timing: &TimingArguments) -> bool {
    let mut rules = registry::built_in(&[emulator::default_arch()], &Precision::ALL);
    rules.retain(|rule| matches!(rule.role(), Role::Wavefill(Rule::Threshold | Rule::Tile(_))));
    let lists = arguments.implementations.iter().chain(&timing.subject).chain(&timing.baselines);
    let mut patterns =
        lists.flat_map(|list| list.split(',')).map(|name| WildMatch::new_case_insensitive(name.trim()));
    patterns.any(|pattern| rules.iter().any(|rule| pattern.matches(&rule.name())))
}
