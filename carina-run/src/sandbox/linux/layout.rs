//! The file system of the `namespaces` back end: an empty root, with only what was granted in it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Result};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};

use super::mount::{INERT, READ_ONLY, new_mount};
use super::namespaces::unavailable;
use super::overlays::Overlays;
use super::root::{Root, SPARE};
use crate::environment::Environment;
use crate::sandbox::caches::{Cache, Layer};
use crate::sandbox::view::Access;
use crate::sandbox::{Sandbox, settings};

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

/// A device can be written on a read-only mount, but its mode cannot be changed.
const DEVICE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

enum Step<'a> {
    Bind(PathBuf, MountAttrFlags),
    Temporary,
    /// Empty, and read-only once it is furnished.
    Home,
    Terminals,
    Link(PathBuf),
    Overlay(Layer<'a>),
    File(Vec<u8>),
}

/// Leaves this process in the new root.
pub fn build(
    sandbox: &Sandbox,
    environment: &mut Environment,
    overlays: &mut Overlays,
    notes: &mut Vec<String>,
) -> Result<()> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).map_err(unavailable("making mounts private"))?;
    let mut root = Root::new().map_err(unavailable("mounting a root"))?;
    // Root could write to /proc/sys with no capability at all.
    let proc = new_mount("proc", &[], READ_ONLY | MountAttrFlags::MOUNT_ATTR_NOEXEC);
    proc.and_then(|proc| root.attach_folder("/proc".as_ref(), proc))
        .map_err(unavailable("mounting /proc"))?;

    for (path, step) in plan(sandbox, environment)? {
        let done = match step {
            Step::Bind(source, flags) => root.bind(&path, &source, flags),
            Step::Temporary => {
                new_mount("tmpfs", &[], INERT).and_then(|new| root.attach_folder(&path, new))
            }
            Step::Home => root.attach_empty(&path),
            Step::Terminals => {
                new_mount("devpts", &[("ptmxmode", "666".as_ref())], MountAttrFlags::empty())
                    .and_then(|new| root.attach_folder(&path, new))
            }
            Step::File(content) => root.write(&path, &content),
            // Where a link cannot be made, the host's own is already in view.
            Step::Link(target) => root.link(&path, &target).or(Ok(())),
            Step::Overlay(layer @ Layer { cache, part, .. }) => {
                if let Err(cause) =
                    overlays.mount(layer).and_then(|new| root.attach_folder(&path, new))
                {
                    notes.push(format!(
                        "{} starts empty, since the host's cannot be overlaid: {cause}",
                        path.display()
                    ));
                    let own = cache.own_copy(&own_caches(sandbox));
                    if part.is_none() && make_own_copy(sandbox, cache).is_ok() {
                        let _ = root.bind(&path, &own, INERT);
                    }
                }
                Ok(())
            }
        };
        done.context(format_args!("mounting {}", path.display()))?;
    }
    root.seal().context("making the root read-only")?;
    root.enter().map_err(unavailable("pivot_root"))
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
        } else if cache.host.is_some() {
            steps.extend(cache.layers().map(|layer| (layer.place(), Step::Overlay(layer))));
            files.extend(cache.settings().map(|(name, content)| (cache.path.join(name), content)));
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
