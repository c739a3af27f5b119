//! Which of the host's paths a command sees, and what it may do with each.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{self, Component, Path, PathBuf};
use std::{fs, io};

use carina_schemas::run::SandboxOptions;
use carina_schemas::{Context, Error, Result};
use carina_workspace::{names, state};
use nix::errno::Errno;
use nix::unistd::geteuid;

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;
/// The sandbox has its own.
const PRIVATE: &[&str] = &["/proc", "/dev", "/tmp", "/run"];
/// These stay hidden when a folder above them is granted, and show only if granted by name.
const HOME_CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .pypirc \
    .config/gh .config/gcloud .local/share/keyrings .cargo/credentials .cargo/credentials.toml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Hidden,
    Read,
    /// Read-only, inside a writable folder.
    Protected,
    Write,
    /// Writable, but neither moved nor removed.
    Pinned,
    Socket,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Pinned)
    }
}

/// A path has the access of its nearest entry. Every path here is absolute and free of links.
pub struct View {
    entries: BTreeMap<PathBuf, Access>,
    /// The links that lead to entries, such as `/bin`, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub home: PathBuf,
    workspace: PathBuf,
    /// False if the workspace stays hidden, whatever is granted above it.
    grants_workspace: bool,
    /// No grant opens these.
    sealed: Vec<PathBuf>,
}

impl View {
    /// With what `options` name. Toolchains, secrets and protected paths are added later.
    pub fn new(workspace: &Path, options: &SandboxOptions, sockets: &[PathBuf]) -> Result<Self> {
        let home = names::home_dir().filter(|home| home.is_absolute());
        let (home, links) = match home.map(|home| resolve(&home)) {
            Some(Ok((home, links))) if home.parent().is_some() => (home, links),
            _ => ("/home/sandbox".into(), Vec::new()),
        };
        let own =
            [state::state_dir()?, state::config_dir()?].map(|dir| resolve_existing_part(&dir));
        let hidden = options.hide.iter().map(Path::new).filter(|path| path.is_absolute());
        let mut view = Self {
            entries: BTreeMap::from([(home.clone(), Access::Hidden)]),
            links: links.into_iter().collect(),
            sealed: own.iter().cloned().chain(hidden.map(resolve_existing_part)).collect(),
            workspace: workspace.into(),
            grants_workspace: options.apart.is_none()
                || options
                    .allow_read
                    .iter()
                    .chain(&options.allow_write)
                    .any(|path| resolve_existing_part(path) == workspace),
            home,
        };

        if let Some(inner) =
            own.iter().chain([&view.home]).find(|inner| inner.starts_with(workspace))
        {
            let message =
                format!("the workspace {} contains {}", workspace.display(), inner.display());
            return Err(
                Error::new("unsafe_workspace", message).with_hint("use a project's own folder")
            );
        }
        // Writable paths come first, since links in them are not followed.
        let access = if options.read_only { Access::Read } else { Access::Write };
        let whole = Vec::from_iter(options.apart.is_none().then(|| workspace.to_owned()));
        let grants = [(&whole[..], access), (&options.allow_write, Access::Write)];
        // Those in the temporary folder come with it.
        let is_outside = |socket: &&PathBuf| {
            options.temp_dir.as_ref().is_none_or(|dir| !socket.starts_with(dir))
        };
        let sockets: &[_] = &Vec::from_iter(sockets.iter().filter(is_outside).cloned());
        for (paths, access) in grants
            .into_iter()
            .chain([(&options.allow_read[..], Access::Read), (sockets, Access::Socket)])
        {
            paths.iter().try_for_each(|path| view.grant(path, access))?;
        }
        let writes_own = |dir: &&PathBuf| view.access(dir).writes();
        if let Some(dir) = own.iter().find(writes_own) {
            let message = format!("a writable path contains Carina's own folder {}", dir.display());
            return Err(
                Error::new("unsafe_grant", message).with_hint("give --allow-write a narrower path")
            );
        }
        if let Some(dir) = &options.temp_dir {
            let dir = dir.join(".").canonicalize().context(dir.display())?;
            if own.iter().chain([&view.home]).any(|inner| inner.starts_with(&dir)) {
                return Err(Error::new(
                    "unsafe_grant",
                    "--temp-dir contains HOME or Carina's own folders",
                ));
            }
        }
        Ok(view)
    }

    /// A path that the caller named.
    fn grant(&mut self, given: &Path, access: Access) -> Result<()> {
        let (path, links) =
            path::absolute(given).and_then(|path| resolve(&path)).context(given.display())?;
        let refuse =
            |why: &str| Err(Error::new("unsafe_grant", format!("{} {why}", given.display())));
        if self.is_sealed(&path) {
            return refuse("is hidden from every command");
        }
        if self.has_planted_link(&links) && !path.starts_with(&self.workspace) {
            return refuse(&format!(
                "goes through a link that commands can change; name {}",
                path.display()
            ));
        }
        if self.home.starts_with(&path) {
            self.entries.remove(&self.home);
        }
        if path.parent().is_none() && access == Access::Read {
            let children = fs::read_dir(&path).context("/")?.flatten().map(|child| child.path());
            let shared =
                children.filter(|child| !PRIVATE.iter().any(|own| child == Path::new(own)));
            shared.for_each(|child| self.add(&child, access, |_| true));
        } else {
            self.insert(path, links, access);
        }
        Ok(())
    }

    /// Makes a toolchain's path readable, if it exists and that shows nothing of the user's own.
    pub fn offer(&mut self, path: &Path) {
        let (home, workspace) = (self.home.clone(), self.workspace.clone());
        let is_private = |path: &Path| PRIVATE.iter().any(|own| path == Path::new(own));
        self.add(path, Access::Read, |path| {
            !home.starts_with(path)
                && !workspace.starts_with(path)
                && !path.starts_with(&workspace)
                && !is_private(path)
        });
    }

    /// Makes a system folder readable. A HOME inside it stays hidden.
    pub fn offer_system(&mut self, path: &Path) {
        self.add(path, Access::Read, |_| true);
    }

    fn add(&mut self, path: &Path, access: Access, suitable: impl Fn(&Path) -> bool) {
        if let Some((path, links)) = self.trusted(path).filter(|(path, _)| suitable(path)) {
            self.insert(path, links, access);
        }
    }

    /// Where `path` leads, unless it is missing or sealed, or a command could have redirected it.
    pub fn trusted(&self, path: &Path) -> Option<(PathBuf, Links)> {
        let (path, links) = path.is_absolute().then(|| resolve(path).ok())??;
        (!self.is_sealed(&path) && !self.has_planted_link(&links)).then_some((path, links))
    }

    fn insert(&mut self, path: PathBuf, links: Links, access: Access) {
        self.links.extend(links);
        let current = self.access(&path);
        if current != access && !current.writes() {
            let redundant = self.below(&path).filter(|(_, inner)| *inner == access);
            let redundant = redundant.filter(|(inner, _)| {
                !inner.starts_with(&self.home) || path.starts_with(&self.home)
            });
            for inner in redundant.map(|(inner, _)| inner.to_owned()).collect::<Vec<_>>() {
                self.entries.remove(&inner);
            }
            self.entries.insert(path, access);
        }
    }

    /// Call after the last grant: hides what a wide one would show by accident.
    pub fn hide_credentials(&mut self) {
        let mut credentials: Vec<_> =
            HOME_CREDENTIALS.split(' ').map(|name| self.home.join(name)).collect();
        if geteuid().is_root() {
            // Their modes keep everyone else out.
            credentials.extend(
                ["shadow", "shadow-", "gshadow", "gshadow-"]
                    .map(|name| Path::new("/etc").join(name)),
            );
            let files =
                |dir| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
            credentials
                .extend(files("/etc/ssh").filter(|path| path.to_string_lossy().ends_with("_key")));
            credentials.extend(files("/etc/ssl/private"));
        }
        credentials.extend((!self.grants_workspace).then(|| self.workspace.clone()));
        credentials.retain(|path| !self.entries.contains_key(path));
        for path in credentials.into_iter().chain(self.sealed.clone()) {
            if self.access(&path) != Access::Hidden && path.symlink_metadata().is_ok() {
                self.entries.insert(path, Access::Hidden);
            }
        }
    }

    pub fn sealed_below(&self, folder: &Path) -> Vec<PathBuf> {
        self.sealed.iter().filter(|path| path.starts_with(folder)).cloned().collect()
    }

    /// For a path that would show without being granted, as in a package cache.
    pub fn mask(&mut self, path: PathBuf) {
        self.entries.insert(path, Access::Hidden);
    }

    /// Overrides what the folders above say, unless they hide `path` altogether.
    pub fn restrict(&mut self, path: PathBuf, access: Access) {
        let current = self.access(&path);
        if current.writes() || (access == Access::Hidden && current != Access::Hidden) {
            self.entries.insert(path, access);
        }
    }

    /// For a repository's folders outside the workspace.
    pub fn admit(&mut self, path: &Path, access: Access) {
        self.add(path, access, |_| true);
    }

    pub fn access(&self, path: &Path) -> Access {
        path.ancestors()
            .find_map(|above| self.entries.get(above))
            .copied()
            .unwrap_or(Access::Hidden)
    }

    pub fn shows_workspace(&self) -> bool {
        self.access(&self.workspace) != Access::Hidden
            || self.below(&self.workspace).any(|(_, access)| access != Access::Hidden)
    }

    /// Whether `path` lies in something that is hidden for its own sake, not for want of a grant.
    pub fn is_masked(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|above| self.entries.get_key_value(above));
        self.is_sealed(path)
            || nearest
                .is_some_and(|(entry, access)| *access == Access::Hidden && *entry != self.home)
    }

    /// Folders come before what is in them.
    pub fn entries(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.entries.iter().map(|(path, access)| (path.as_path(), *access))
    }

    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, Access)> {
        let after = self.entries.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after
            .map(|(path, access)| (path.as_path(), *access))
            .take_while(move |(path, _)| path.starts_with(folder))
    }

    /// The access that `path` would have without an entry of its own.
    pub fn inherited(&self, path: &Path) -> Access {
        path.parent().map_or(Access::Hidden, |parent| self.access(parent))
    }

    fn is_sealed(&self, path: &Path) -> bool {
        self.sealed.iter().any(|sealed| path.starts_with(sealed))
    }

    fn has_planted_link(&self, links: &Links) -> bool {
        links
            .iter()
            .any(|(link, _)| link.starts_with(&self.workspace) || self.access(link).writes())
    }
}

pub type Links = Vec<(PathBuf, PathBuf)>;

/// Like `canonicalize`, but also returns each link on the way.
fn resolve(path: &Path) -> io::Result<(PathBuf, Links)> {
    fn walk(path: &Path, at: &mut PathBuf, links: &mut Links) -> io::Result<()> {
        for part in path.components() {
            if part == Component::ParentDir {
                at.pop();
                continue;
            }
            at.push(part);
            if !matches!(part, Component::Normal(_)) {
                continue;
            }
            match fs::read_link(&at) {
                Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {}
                Err(cause) => return Err(cause),
                Ok(_) if links.len() == MAX_LINKS => return Err(Errno::ELOOP.into()),
                Ok(target) => {
                    links.push((at.clone(), target.clone()));
                    at.pop();
                    walk(&target, at, links)?;
                }
            }
        }
        Ok(())
    }
    // Most paths have none, which one call can tell.
    let is_plain = !path.components().any(|part| part == Component::ParentDir);
    if is_plain && !super::linux::has_links(path)? {
        return Ok((path.components().collect(), Links::new()));
    }
    let (mut at, mut links) = (PathBuf::new(), Links::new());
    walk(path, &mut at, &mut links)?;
    Ok((at.components().collect(), links))
}

fn resolve_existing_part(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved = |above: &Path| {
        Some(resolve(above).ok()?.0.iter().chain(path.strip_prefix(above).ok()?).collect())
    };
    path.ancestors().find_map(resolved).unwrap_or(path)
}
