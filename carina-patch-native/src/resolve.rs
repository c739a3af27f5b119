//! Turns the paths of a plan into the ones that they lead to.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use carina_schemas::patch::Plan;
use carina_schemas::{Error, Result};
use carina_workspace::Root;

use crate::parallel;

/// Where the paths of a patch may lead.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub follows_links: bool,
    /// Whether an absolute path may lie outside the root.
    pub outside: bool,
    /// Whether a path may lie in `.git`, where a file can make git run a program.
    pub git: bool,
}

/// Rewrites every path and destination to be relative to `root` and free of links.
pub fn resolve_paths(plan: &mut Plan, root: &Root) -> Result<()> {
    resolve_within(plan, root, Reach { follows_links: true, outside: false, git: true })
}

pub fn resolve_within(plan: &mut Plan, root: &Root, reach: Reach) -> Result<()> {
    let followed = parallel::map(&plan.files, |entry| {
        let follow = |path, itself| Followed::new(root, reach, path, itself);
        let destination = entry.destination()?.map(|path| follow(path, true));
        Ok((follow(entry.path()?, entry.acts_on_link()), destination))
    })?;
    // A file may be created beneath a link that only a later entry takes away.
    let freed = plan.files.iter().zip(&followed).filter(|(entry, (path, _))| {
        (entry.delete || entry.moves()) && path.leads_to.as_ref() == Ok(&path.given)
    });
    let freed = freed.map(|(_, (path, _))| path.given.clone().into()).collect();
    let mut resolver = Resolver { root, reach, replaced: HashMap::new(), freed };
    for (entry, (path, destination)) in plan.files.iter_mut().zip(followed) {
        entry.set_path(&resolver.resolve(path)?);
        if let Some(destination) = destination {
            entry.set_destination(&resolver.resolve(destination)?);
        }
    }
    Ok(())
}

/// A path, and where it leads in the tree as that is now.
struct Followed {
    given: PathBuf,
    /// Whether a link in its last place is meant itself.
    itself: bool,
    leads_to: Result<PathBuf>,
}

impl Followed {
    fn new(root: &Root, reach: Reach, given: PathBuf, itself: bool) -> Self {
        let within =
            |root: &Root| if itself { root.resolve_entry(&given) } else { root.resolve(&given) };
        // A path that only a link leads out of the root is never meant to leave it.
        let may_leave = reach.outside && given.is_absolute() && !given.starts_with(root.path());
        let top = Path::new("/");
        let leads_to = match within(root) {
            Err(_) if may_leave => Root::open(top).and_then(|all| Ok(top.join(within(&all)?))),
            resolved => resolved,
        };
        Self { given, itself, leads_to }
    }
}

/// Corrects paths for what the plan itself does to the links on their way.
struct Resolver<'a> {
    root: &'a Root,
    reach: Reach,
    /// Paths that earlier entries delete or take: a link that is there now will be gone.
    replaced: HashMap<OsString, PathBuf>,
    /// Paths that any entry deletes or moves away.
    freed: HashSet<OsString>,
}

impl Resolver<'_> {
    fn resolve(&mut self, Followed { given, itself, leads_to }: Followed) -> Result<PathBuf> {
        let refuse =
            |code, problem| Err(Error::new(code, format!("`{}` {problem}", given.display())));
        if given.as_os_str().as_encoded_bytes().ends_with(b"/") || given.file_name().is_none() {
            return refuse("invalid_path", "does not name a file");
        }
        let resolved = self.beneath_replaced(&given, itself).map_or(leads_to, Ok)?;
        if !self.reach.follows_links {
            let spelled = given.strip_prefix(self.root.path()).unwrap_or(&given).components();
            if !spelled.filter(|step| *step != Component::CurDir).eq(resolved.components()) {
                return refuse("link_refused", "holds a link or `..`, which --no-follow forbids");
            }
        }
        if !self.reach.git && resolved.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            return refuse("invalid_path", "is in .git, which only a JSON plan may change");
        }
        if itself {
            self.replaced.insert(given.into(), resolved.clone());
        }
        Ok(resolved)
    }

    fn beneath_replaced(&self, path: &Path, itself: bool) -> Option<PathBuf> {
        let (above, resolved) = path.ancestors().find_map(|above| {
            let replaced = self.replaced.get(above.as_os_str()).map(PathBuf::as_path);
            let freed = || (itself && self.freed.contains(above.as_os_str())).then_some(above);
            Some((above, replaced.or_else(freed)?))
        })?;
        let rest = path.strip_prefix(above).ok()?.components();
        let plain = rest.clone().all(|step| matches!(step, Component::Normal(_)));
        let named = !path.as_os_str().as_encoded_bytes().contains(&0);
        (plain && named).then(|| resolved.components().chain(rest).collect())
    }
}
