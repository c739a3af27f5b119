//! One walk of the tree, for its files and its folders.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use carina_scan::{Event, Kind, Outlet, Output, Source, Visitor, Walk, WalkOptions};
use carina_schemas::Result;
use carina_workspace::Visibility;

use crate::RelativePath;

#[derive(Default)]
pub struct Listing {
    pub files: Vec<RelativePath>,
    /// Each ends with a slash, except the root, which is empty.
    pub folders: Vec<RelativePath>,
}

/// What cannot be read is left out, as it is by every tool.
pub fn walk(root: &Path, variables: &BTreeMap<String, String>) -> Result<Listing> {
    let options =
        WalkOptions { variables: Some(Arc::new(variables.clone())), ..WalkOptions::default() };
    let (mut all, root_length) = (Listing::default(), root.as_os_str().len() + 1);
    Walk::new(&options, &Visibility::default())?.run(
        &[Source::Named(root)],
        || Lister { root_length },
        |mut part: Listing| {
            all.files.append(&mut part.files);
            all.folders.append(&mut part.folders);
            ControlFlow::Continue(())
        },
    );
    Ok(all)
}

struct Lister {
    root_length: usize,
}

impl Output for Listing {
    fn weight(&self) -> usize {
        0
    }
}

impl Visitor for Lister {
    type Output = Listing;

    fn reads_files(&self) -> bool {
        false
    }

    fn visit(&mut self, event: Event<'_>, outlet: &mut Outlet<'_, Listing>) {
        match event {
            Event::Entry(entry) if entry.kind == Kind::File => {
                outlet.output.files.push(entry.relative.into())
            }
            Event::Folder { prefix, .. } => {
                outlet.output.folders.push(prefix[self.root_length..].into())
            }
            Event::Entry(_) | Event::Failed(_) => {}
        }
    }
}
