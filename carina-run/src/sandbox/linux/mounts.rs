//! The file system of the `namespaces` back end: an empty root, with only what was granted in it.
//!
//! Until the last step absolute paths still name the host's files, while the new root is reached
//! through its descriptor. No mount point is ever reached through a link.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Result};
use rustix::fs::{
    CWD, FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, openat, openat2, symlinkat,
};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};

use super::namespaces::unavailable;
use super::open_without_links;
use super::overlays::Overlays;
use crate::environment::Environment;
use crate::sandbox::caches::Cache;
use crate::sandbox::view::Access;
use crate::sandbox::{Sandbox, settings};
use crate::sys::confinement::restrict_mount;

/// Where the sandbox keeps files of its own.
const SPARE: &str = "/run/carina";
const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const VAR_TMP: &str = "/var/tmp";
const LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    (VAR_TMP, "/tmp"),
];

pub const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device can be written on a read-only mount, but its mode cannot be changed.
const DEVICE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

enum Step<'a> {
    Bind(PathBuf, MountAttrFlags),
    Temporary,
    /// Empty, and read-only once it is furnished.
    Home,
    Terminals,
    Link(PathBuf),
    Overlay(&'a Cache),
    File(Vec<u8>),
}

/// Leaves this process in the new root. Returns the lock that the overlays need held.
pub fn build(
    sandbox: &Sandbox,
    environment: &mut Environment,
    notes: &mut Vec<String>,
) -> Result<Option<File>> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).map_err(unavailable("making mounts private"))?;
    let root = Root::new().map_err(unavailable("mounting a root"))?;
    // Root could write to /proc/sys with no capability at all.
    let proc = new_mount("proc", &[], READ_ONLY | MountAttrFlags::MOUNT_ATTR_NOEXEC);
    proc.and_then(|proc| root.attach(&proc, "/proc".as_ref(), true))
        .map_err(unavailable("mounting /proc"))?;

    let mut overlays = Overlays::new(&sandbox.state);
    let mut home = None;
    for (path, step) in plan(sandbox, environment)? {
        let done = match step {
            Step::Bind(source, flags) => root.bind(&source, &path, flags),
            Step::Temporary => {
                new_mount("tmpfs", &[], INERT).and_then(|new| root.attach(&new, &path, true))
            }
            Step::Home => new_mount("tmpfs", &[("mode", "755".as_ref())], INERT)
                .and_then(|new| root.attach(home.insert(new), &path, true)),
            Step::Terminals => {
                new_mount("devpts", &[("ptmxmode", "666".as_ref())], MountAttrFlags::empty())
                    .and_then(|new| root.attach(&new, &path, true))
            }
            Step::File(content) => root.write(&path, &content),
            // Where a link cannot be made, the host's own is already in view.
            Step::Link(target) => root.link(&path, &target).or(Ok(())),
            Step::Overlay(cache) => {
                if let Err(cause) =
                    overlays.mount(cache).and_then(|new| root.attach(&new, &path, true))
                {
                    notes.push(format!(
                        "{} starts empty, since the host's cannot be overlaid: {cause}",
                        path.display()
                    ));
                    let own = cache.own_copy(&own_caches(sandbox));
                    let _ =
                        make_own_copy(sandbox, cache).and_then(|()| root.bind(&own, &path, INERT));
                }
                Ok(())
            }
        };
        done.context(format_args!("mounting {}", path.display()))?;
    }
    for mount in home.iter().chain([&root.0]) {
        restrict_mount(mount.as_fd(), READ_ONLY, false).context("making the root read-only")?;
    }
    root.pivot().map_err(unavailable("pivot_root"))?;
    Ok(overlays.into_lock())
}

/// The folder that is `~/.cache` to this workspace's commands.
pub fn own_caches(sandbox: &Sandbox) -> PathBuf {
    sandbox.state.join("cache")
}

/// Only one level is made, since commands can plant links in there.
fn make_own_copy(sandbox: &Sandbox, cache: &Cache) -> io::Result<()> {
    let (caches, copy) = (own_caches(sandbox), cache.own_copy(&own_caches(sandbox)));
    match copy.parent().filter(|parent| *parent == caches).map(|_| fs::create_dir(&copy)) {
        Some(Err(cause)) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
        _ => Ok(()),
    }
}

/// What goes where. A folder sorts before what is in it, and a later step replaces an earlier one.
fn plan<'a>(
    sandbox: &'a Sandbox,
    environment: &mut Environment,
) -> Result<BTreeMap<PathBuf, Step<'a>>> {
    let Sandbox { view, home, options, .. } = sandbox;
    let mut steps = BTreeMap::<PathBuf, Step>::new();
    steps.extend(LINKS.iter().map(|&(link, target)| (link.into(), Step::Link(target.into()))));
    let needed = view.links.iter().filter(|(link, _)| view.access(link) == Access::Hidden);
    steps.extend(needed.map(|(link, target)| (link.clone(), Step::Link(target.clone()))));
    steps.extend(DEVICES.iter().map(|&device| (device.into(), Step::Bind(device.into(), DEVICE))));
    steps.extend([("/dev/pts".into(), Step::Terminals), ("/dev/shm".into(), Step::Temporary)]);
    if view.access(home) == Access::Hidden {
        steps.insert(home.clone(), Step::Home);
    }
    if io::stdout().is_terminal()
        && let Ok(terminal) = fs::read_link("/proc/self/fd/1")
    {
        // So that ttyname(3) finds it.
        steps.insert("/dev/console".into(), Step::Bind(terminal, DEVICE));
    }
    let kept = options
        .temp_dir
        .as_ref()
        .map(|dir| dir.canonicalize().context(dir.display()))
        .transpose()?;
    steps.insert("/tmp".into(), kept.map_or(Step::Temporary, |dir| Step::Bind(dir, INERT)));
    environment.set("TMPDIR", "/tmp");
    environment.set("HOME", home);

    let caches = own_caches(sandbox);
    carina_workspace::state::create_private(&caches)?;
    // With the real HOME in view, there may be no place to put things.
    let has_place = |path: &Path| {
        view.access(path) == Access::Hidden || path.canonicalize().is_ok_and(|real| real == path)
    };
    let mut files = settings::files(sandbox, home, SPARE.as_ref());
    let caches_inside = home.join(".cache");
    if has_place(&caches_inside) && !view.access(&caches_inside).writes() {
        steps.insert(caches_inside.clone(), Step::Bind(caches, INERT));
    }
    for cache in &sandbox.caches {
        if let Some(variable) = cache.kind.variable.filter(|name| std::env::var_os(name).is_some())
        {
            environment.set(variable, &cache.path);
        }
        if cache.granted {
            continue;
        } else if let Some(host) = &cache.host {
            steps.insert(cache.path.clone(), Step::Overlay(cache));
            let copy = |name| {
                Some((cache.path.join(name), settings::without_credentials(&host.join(name))?))
            };
            files.extend(cache.kind.settings.and_then(copy));
        } else if !cache.path.starts_with(&caches_inside) && make_own_copy(sandbox, cache).is_ok() {
            steps.insert(cache.path.clone(), Step::Link(cache.own_copy(&caches_inside)));
        }
    }
    let placed =
        files.into_iter().filter(|(path, _)| has_place(path) && !view.access(path).writes());
    steps.extend(placed.map(|(path, content)| (path, Step::File(content))));

    for (path, access) in view.entries() {
        let flags = match access {
            Access::Write if !view.inherited(path).writes() => INERT,
            // A device that is granted by name must work.
            Access::Read if path.starts_with("/dev") => DEVICE,
            Access::Read | Access::Socket => READ_ONLY,
            _ => continue,
        };
        let flags = if flags == INERT && path.starts_with("/dev") {
            MountAttrFlags::empty()
        } else {
            flags
        };
        steps.insert(path.into(), Step::Bind(path.into(), flags));
    }
    // With a granted path or the workspace below it, it has to be a folder.
    if steps.keys().any(|path| path.parent().is_some_and(|parent| parent.starts_with(VAR_TMP))) {
        steps.entry(VAR_TMP.into()).and_modify(|step| {
            if matches!(step, Step::Link(_)) {
                *step = Step::Temporary;
            }
        });
    }
    Ok(steps)
}

struct Root(OwnedFd);

impl Root {
    fn new() -> io::Result<Self> {
        let root = new_mount("tmpfs", &[("mode", "755".as_ref())], INERT)?;
        mount::move_mount(&root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        Ok(Self(root))
    }

    /// Opens `path` in the new root, and makes it first if it is missing.
    fn place(&self, path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        let open =
            || openat2(&self.0, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
        match open() {
            Err(Errno::NOENT) => {}
            other => return Ok(other?),
        }
        let (folder, name) = self.folder_of(path)?;
        let made = match is_folder {
            true => mkdirat(folder, name, 0o755.into()),
            false => mknodat(folder, name, FileType::RegularFile, 0o644.into(), 0),
        };
        // A folder that commands share may just have been given it by another.
        Ok(open().or_else(|cause| made.and(Err(cause)))?)
    }

    fn folder_of<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p std::ffi::OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.place(folder, true)?, name))
    }

    fn attach(&self, mount: &OwnedFd, path: &Path, is_folder: bool) -> io::Result<()> {
        attach(mount, &self.place(path, is_folder)?)
    }

    fn bind(&self, source: &Path, path: &Path, flags: MountAttrFlags) -> io::Result<()> {
        let source = open_without_links(source)?;
        self.attach(&copy_mount(&source, flags)?, path, is_folder(&source)?)
    }

    fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (folder, name) = self.folder_of(path)?;
        Ok(symlinkat(target, folder, name)?)
    }

    /// Where the host's own file is in view, the new one is mounted over it.
    fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let (folder, name) = self.folder_of(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match openat(folder, name, flags, 0o644.into()) {
            Err(Errno::EXIST) if !path.starts_with(SPARE) => {
                let spare = Path::new(SPARE).join(path.to_string_lossy().replace('/', "-"));
                self.write(&spare, content)?;
                // A link in its place leads to a file that is hidden, or that was granted.
                let Ok(place) = self.place(path, false) else { return Ok(()) };
                attach(&copy_mount(&self.place(&spare, false)?, READ_ONLY)?, &place)
            }
            file => File::from(file?).write_all(content),
        }
    }

    /// The old root ends up on top of the new one, from where it is taken away: see pivot_root(2).
    fn pivot(&self) -> io::Result<()> {
        rustix::process::fchdir(&self.0)?;
        rustix::process::pivot_root(".", ".")?;
        Ok(mount::unmount(".", UnmountFlags::DETACH)?)
    }
}

/// A file system that is not attached anywhere yet. An option with an empty value is a flag.
pub fn new_mount(
    kind: &str,
    options: &[(&str, &Path)],
    flags: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(name, value) in options {
        match value.as_os_str().is_empty() {
            true => mount::fsconfig_set_flag(&context, name)?,
            false => mount::fsconfig_set_string(&context, name, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

/// What is at `source` and mounted below it, not attached anywhere yet.
pub fn copy_mount(source: &OwnedFd, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let copy = mount::open_tree(
        source,
        "",
        whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    restrict_mount(copy.as_fd(), flags, true)?;
    Ok(copy)
}

pub fn attach(mount: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, "", place, "", flags)?)
}

pub fn is_folder(place: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(place)?.st_mode).is_dir())
}
