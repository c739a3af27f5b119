//! Compares two folders, on all cores and in the order of the paths.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use carina_scan::{Kind, Walk};
use carina_schemas::Result;
use carina_workspace::{Root, Visibility};
use rayon::prelude::*;

use crate::pair::{Pair, Relation};
use crate::printer::{Printer, Rendered, Style};
use crate::renames::{self, Fingerprint};
use crate::source::Source;

/// Files compared while those before them are printed. It bounds the output that is held.
const BATCH: usize = 256;

type Listed = (PathBuf, Kind);
/// The old and the new version of a file.
type Job = [Option<Listed>; 2];

pub struct Trees {
    roots: [Root; 2],
    jobs: Vec<Job>,
    pub skipped: usize,
}

impl Trees {
    pub fn open(folders: [&Path; 2], walk: &Walk, visibility: &Visibility) -> Result<Self> {
        let roots = [Root::open(folders[0])?, Root::open(folders[1])?];
        let mut jobs = BTreeMap::<OsString, Job>::new();
        let mut skipped = 0;
        for (side, folder) in folders.into_iter().enumerate() {
            let listing = walk.list(folder)?;
            // The files of a folder that cannot be read would look added or deleted.
            listing.errors.into_iter().try_for_each(Err)?;
            for (path, kind) in listing.entries {
                if kind == Kind::Special {
                    skipped += 1;
                } else {
                    let job = jobs.entry(path.clone().into()).or_default();
                    job[side] = Some((path, kind));
                }
            }
        }
        // So would a file that is hidden on one side only.
        let hidden = |path: &OsString, root: &Root| {
            let file = root.path().join(path);
            !visibility.allows(&file) && file.symlink_metadata().is_ok()
        };
        if visibility.restricts() {
            jobs.retain(|path, _| !roots.iter().any(|root| hidden(path, root)));
        }
        Ok(Self { roots, jobs: jobs.into_values().collect(), skipped })
    }

    pub fn compare(mut self, find_renames: bool, printer: &mut Printer) -> Result<()> {
        if find_renames {
            self.pair_renamed()?;
        }
        let style = printer.style;
        let mut finished = Vec::new();
        for batch in self.jobs.chunks(BATCH).chain([&[][..]]) {
            let jobs = batch.par_iter().with_max_len(8);
            let render = |sources: &mut _, job| self.render(job, sources, &style);
            let (printed, rendered): (Result<()>, _) = rayon::join(
                || finished.into_iter().try_for_each(|file: Result<_>| printer.print(file?)),
                || jobs.map_init(Default::default, render).collect(),
            );
            printed?;
            finished = rendered;
        }
        Ok(())
    }

    fn render(&self, job: &Job, sources: &mut [Source; 2], style: &Style) -> Result<Rendered> {
        let mut sides = [None, None];
        for (side, source) in sources.iter_mut().enumerate() {
            if let Some((path, kind)) = &job[side] {
                source.read_entry(&self.roots[side], path, *kind)?;
                sides[side] = Some(source.side(path));
            }
        }
        let [old, new] = sides;
        let renamed = old.zip(new).is_some_and(|(old, new)| old.path != new.path);
        let relation = if renamed { Relation::Renamed } else { Relation::Same };
        style.render(Pair { old, new, relation })
    }

    /// Joins each deleted file with the added one that it has become.
    fn pair_renamed(&mut self) -> Result<()> {
        let only_on = |side: usize| -> Vec<(usize, &Listed)> {
            let jobs = self.jobs.iter().enumerate().filter(|(_, job)| job[1 - side].is_none());
            jobs.filter_map(|(index, job)| Some((index, job[side].as_ref()?))).collect()
        };
        let [deleted, added] = [0, 1].map(only_on);
        if deleted.is_empty() || added.is_empty() {
            return Ok(());
        }
        let fingerprints = |files: &[(usize, &Listed)], root| -> Result<Vec<_>> {
            let take = |source: &mut Source, &(_, (path, kind)): &(usize, &Listed)| {
                source.read_entry(root, path, *kind)?;
                Ok(Fingerprint::of(source.side(path)))
            };
            files.par_iter().map_init(Source::default, take).collect()
        };
        let (old, new) =
            (fingerprints(&deleted, &self.roots[0])?, fingerprints(&added, &self.roots[1])?);
        let pairs = renames::pair(&old, &new).into_iter();
        let pairs: Vec<_> = pairs.map(|(old, new)| (deleted[old].0, added[new].0)).collect();
        for (deleted, added) in pairs {
            self.jobs[added][0] = self.jobs[deleted][0].take();
        }
        self.jobs.retain(|job| job.iter().any(Option::is_some));
        Ok(())
    }
}
