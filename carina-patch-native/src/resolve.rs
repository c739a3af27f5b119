//! Turns the paths of a plan into the ones that they lead to.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use carina_schemas::patch::Plan;
use carina_schemas::{Error, Result};
use carina_workspace::Root;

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
    let mut resolver = Resolver { root, reach, replaced: HashMap::new(), freed: HashSet::new() };
    // A file may be created beneath a link that only a later entry takes away.
    for entry in plan.files.iter().filter(|entry| entry.delete || entry.moves()) {
        let path = entry.path()?;
        if root.resolve_entry(&path).is_ok_and(|resolved| resolved == path) {
            resolver.freed.insert(path);
        }
    }
    for entry in &mut plan.files {
        entry.set_path(&resolver.resolve(&entry.path()?, entry.acts_on_link())?);
        if let Some(destination) = entry.destination()? {
            entry.set_destination(&resolver.resolve(&destination, true)?);
        }
    }
    Ok(())
}

struct Resolver<'a> {
    root: &'a Root,
    reach: Reach,
    /// Paths that earlier entries delete or take: a link that is there now will be gone.
    replaced: HashMap<PathBuf, PathBuf>,
    /// Paths that any entry deletes or moves away.
    freed: HashSet<PathBuf>,
}

impl Resolver<'_> {
    fn resolve(&mut self, path: &Path, itself: bool) -> Result<PathBuf> {
        let refuse = |code, problem| Error::new(code, format!("{}: {problem}", path.display()));
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.file_name().is_none() {
            return Err(Error::new(
                "invalid_path",
                format!("`{}` does not name a file", path.display()),
            ));
        }
        let resolved = match self.beneath_replaced(path, itself) {
            Some(resolved) => resolved,
            None => self.follow(path, itself)?,
        };
        let spelled = path.strip_prefix(self.root.path()).unwrap_or(path).components();
        let spelled = spelled.filter(|step| *step != Component::CurDir);
        if !self.reach.follows_links && !spelled.eq(resolved.components()) {
            return Err(refuse(
                "link_refused",
                "with --no-follow, a path may hold no link and no `..`",
            ));
        }
        if !self.reach.git && resolved.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            return Err(refuse("invalid_path", "only a JSON plan may change files in .git"));
        }
        if itself {
            self.replaced.insert(path.to_owned(), resolved.clone());
        }
        Ok(resolved)
    }

    fn beneath_replaced(&self, path: &Path, itself: bool) -> Option<PathBuf> {
        let (above, resolved) = path.ancestors().find_map(|above| {
            let freed = self.freed.get(above).filter(|_| itself);
            Some((above, self.replaced.get(above).or(freed)?))
        })?;
        let rest = path.strip_prefix(above).ok()?.components();
        let plain = rest.clone().all(|step| matches!(step, Component::Normal(_)));
        plain.then(|| resolved.components().chain(rest).collect())
    }

    fn follow(&self, path: &Path, itself: bool) -> Result<PathBuf> {
        let within =
            |root: &Root| if itself { root.resolve_entry(path) } else { root.resolve(path) };
        // A path that only a link leads out of the root is never meant to leave it.
        let may_leave =
            self.reach.outside && path.is_absolute() && !path.starts_with(self.root.path());
        match within(self.root) {
            Err(_) if may_leave => Ok(Path::new("/").join(within(&Root::open(Path::new("/"))?)?)),
            resolved => resolved,
        }
    }
}
