//! What a path, relative to the root, says about its file.

pub fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The file's name up to its last dot.
pub fn stem(path: &str) -> &str {
    let name = file_name(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// `relative` from `folder`, without `.` and `..`.
pub fn join(folder: &str, relative: &str) -> String {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The folders around `path`, from its own up to the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder(path)), |&it| (!it.is_empty()).then(|| folder(it)))
}

/// Whether `path` is `place` or lies below it.
pub fn is_within(path: &str, place: &str) -> bool {
    place.is_empty()
        || path.strip_prefix(place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// How many leading parts two paths share.
pub fn nearness(a: &str, b: &str) -> usize {
    a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b).count()
}

pub fn is_header(path: &str) -> bool {
    !matches!(path.rsplit('.').next(), Some("c" | "cc" | "cpp" | "cxx"))
}

pub fn is_test(path: &str) -> bool {
    const ENDINGS: [&str; 7] = ["_test", "_tests", "_spec", ".test", ".spec", "Test", "Tests"];
    let stem = stem(path);
    in_folder(path, &["test", "tests", "__tests__", "spec", "testdata", "selftests"])
        || stem.starts_with("test_")
        || matches!(stem, "tests" | "conftest")
        || ENDINGS.iter().any(|ending| stem.ends_with(ending))
}

/// Whether it only shows, measures or supports the code that the project is about.
pub fn is_peripheral(path: &str) -> bool {
    const FOLDERS: [&str; 11] = [
        "example",
        "examples",
        "_examples",
        "samples",
        "benches",
        "benchmarks",
        "vendor",
        "third_party",
        "fixtures",
        "compat",
        "legacy",
    ];
    is_test(path) || in_folder(path, &FOLDERS) || stem(path).ends_with(".min")
}

/// The operating system that its path says it is for, if that is not the one this runs on.
pub fn other_platform(path: &str) -> Option<&str> {
    const PLATFORMS: [&str; 16] = [
        "linux", "win", "win32", "windows", "darwin", "macos", "freebsd", "openbsd", "netbsd",
        "sunos", "solaris", "aix", "os390", "zos", "plan9", "haiku",
    ];
    path.split(['/', '_', '-', '.'])
        .find(|part| PLATFORMS.contains(part) && *part != std::env::consts::OS)
}

fn in_folder(path: &str, names: &[&str]) -> bool {
    folder(path).split('/').any(|part| names.contains(&part))
}
