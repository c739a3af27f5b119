//! Which files there are, and which of them the index is behind on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use carina_workspace::Root;

use crate::ingest::{Card, stamp};

#[derive(Default)]
struct Slot {
    /// What the store holds, which may be of an earlier content.
    card: Option<Arc<Card>>,
    current: bool,
    /// Whether it is in the queue, or being read.
    queued: bool,
}

pub struct Job {
    pub path: Arc<str>,
    pub known: Option<Arc<Card>>,
}

#[derive(Default)]
pub struct Catalog {
    slots: BTreeMap<Arc<str>, Slot>,
    queue: VecDeque<Arc<str>>,
    /// What the store holds of files that are gone.
    obsolete: Vec<Arc<Card>>,
    /// Goes up with every change.
    pub generation: u64,
}

impl Catalog {
    pub fn new(cards: Vec<Card>) -> Self {
        let mut catalog = Self::default();
        for card in cards {
            let path = card.path.as_str().into();
            let slot = Slot { card: Some(Arc::new(card)), current: true, queued: false };
            catalog.obsolete.extend(catalog.slots.insert(path, slot).and_then(|twin| twin.card));
        }
        catalog
    }

    /// Every file, with its card if that is current.
    pub fn files(&self) -> impl Iterator<Item = (&Arc<str>, Option<&Arc<Card>>)> {
        self.slots.iter().map(|(path, slot)| (path, slot.card.as_ref().filter(|_| slot.current)))
    }

    /// Takes `listed`, which is in order, for all the files that there are.
    pub fn sweep(&mut self, root: &Root, listed: &[&str]) {
        if self.slots.is_empty() {
            // The first call waits for this, and filling an ordered map at once is far quicker.
            self.slots = listed.iter().map(|&path| (path.into(), Slot::default())).collect();
            self.generation += 1;
            return;
        }
        let gone = self.slots.keys().filter(|path| listed.binary_search(&&***path).is_err());
        for path in gone.cloned().collect::<Vec<_>>() {
            self.forget(&path);
        }
        listed.iter().for_each(|path| self.check(root, path));
    }

    pub fn forget(&mut self, path: &str) {
        if let Some(slot) = self.slots.remove(path) {
            self.obsolete.extend(slot.card);
            self.generation += 1;
        }
    }

    /// Notes that the file exists, and may have changed.
    pub fn check(&mut self, root: &Root, path: &str) {
        match self.slots.get_mut(path) {
            None => drop(self.slots.insert(path.into(), Slot::default())),
            Some(Slot { card: Some(card), current: current @ true, .. })
                if card.stamp != stamp(root, path) =>
            {
                *current = false
            }
            Some(_) => return,
        }
        self.generation += 1;
    }

    /// An edited file goes ahead of those that a long build has yet to reach.
    pub fn want(&mut self, path: &Arc<str>) {
        let Some(slot) = self.slots.get_mut(path).filter(|slot| !slot.current && !slot.queued)
        else {
            return;
        };
        slot.queued = true;
        if slot.card.is_some() {
            self.queue.push_front(path.clone())
        } else {
            self.queue.push_back(path.clone())
        }
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.obsolete.is_empty()
    }

    pub fn next_job(&mut self) -> Option<Job> {
        loop {
            let path = self.queue.pop_front()?;
            if let Some(slot) = self.slots.get(&path).filter(|slot| slot.queued) {
                return Some(Job { known: slot.card.clone(), path });
            }
        }
    }

    /// The ids to remove from the store.
    pub fn take_obsolete(&mut self) -> Vec<u64> {
        let held = |path: &str| Some(self.slots.get(path)?.card.as_ref()?.id);
        let ids = self.obsolete.iter().filter(|card| held(&card.path) != Some(card.id));
        let ids = ids.map(|card| card.id).collect();
        self.obsolete.clear();
        ids
    }

    /// Takes in what has been committed. A file that has changed since it was read is read again.
    pub fn publish(&mut self, root: &Root, cards: Vec<Card>) {
        for card in cards.into_iter().map(Arc::new) {
            let Some(slot) = self.slots.get_mut(card.path.as_str()) else {
                self.obsolete.push(card);
                continue;
            };
            let current = card.stamp == stamp(root, &card.path);
            *slot = Slot { card: Some(card), current, queued: false };
        }
        self.generation += 1;
    }

    /// After a failure, so that the next caller starts the work again.
    pub fn abandon_work(&mut self) {
        self.queue.clear();
        self.obsolete.clear();
        self.slots.values_mut().for_each(|slot| slot.queued = false);
        self.generation += 1;
    }
}
