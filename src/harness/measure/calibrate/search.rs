//! Compares the planner's choices, before and after calibration, with a search that times every configuration.

use super::calibrator::Calibrator;
use crate::error::{Error, Result};
use crate::harness::measure::launch_timing::Launch;
use crate::harness::workload::Group;
use crate::plan::{Configuration, Planner, TunedChoice};

/// Each round of the search: its samples, and how many of the fastest go on. The planners' choices always do.
const ROUNDS: [(usize, usize); 3] = [(1, 30), (3, 6), (12, 1)];

pub struct SearchedLaunch {
    /// The group's name, and in a network the launch's number.
    pub name: String,
    pub configurations: usize,
    pub best_us: f64,
    /// The measured times of the planner's choice, before and after calibration.
    pub chosen_us: [f64; 2],
}

impl Calibrator {
    /// Searches each of the group's launches that has a choice to make.
    pub fn search(&mut self, group: &Group) -> Result<Vec<SearchedLaunch>> {
        let dtype = group.dtype().stored();
        let launches = match &group.network {
            None => vec![(group.name.clone(), Launch::Gemms(group.products.clone()))],
            Some(network) => {
                let layer = |index| {
                    (
                        format!("{} launch {}", group.name, index + 1),
                        Launch::Layer { network: network.clone(), dtype, index },
                    )
                };
                (0..network.plan(&self.start, dtype)?.configurable().count()).map(layer).collect()
            }
        };
        launches
            .into_iter()
            .filter_map(|(name, launch)| self.search_launch(name, &launch).transpose())
            .collect()
    }

    fn search_launch(&mut self, name: String, launch: &Launch) -> Result<Option<SearchedLaunch>> {
        let subject = launch.subject(&self.start)?;
        let choices = |planner: &Planner| {
            Vec::from_iter(planner.configurations(&subject).iter().map(Configuration::choice))
        };
        let [before, after] = [&self.start, &self.planner()].map(choices);
        if after.len() < 2 {
            return Ok(None);
        }
        let chosen = [before[0].clone(), after[0].clone()];
        let mut remaining = after;
        remaining.extend(before.into_iter().filter(|choice| !remaining.contains(choice)).collect::<Vec<_>>());
        let (configurations, mut timed) = (remaining.len(), Vec::<(TunedChoice, f64)>::new());
        for (samples, kept) in ROUNDS {
            let times_us = self.time(launch, &remaining, samples)?.times_us;
            timed =
                remaining.into_iter().zip(times_us).filter_map(|(choice, us)| Some((choice, us?))).collect();
            timed.sort_by(|x, y| x.1.total_cmp(&y.1));
            let goes_on = timed
                .iter()
                .enumerate()
                .filter(|(rank, (choice, _))| *rank < kept || chosen.contains(choice));
            remaining = goes_on.map(|(_, (choice, _))| choice.clone()).collect();
        }
        let time_of = |wanted: &TunedChoice| {
            let found = timed.iter().find(|(choice, _)| choice == wanted);
            found
                .map(|&(_, us)| us)
                .ok_or_else(|| Error::Unsupported(format!("the device cannot run {wanted}")))
        };
        let chosen_us = [time_of(&chosen[0])?, time_of(&chosen[1])?];
        Ok(Some(SearchedLaunch { name, configurations, best_us: timed[0].1, chosen_us }))
    }
}
