//! Values that are computed on first use and then kept.

use std::hash::Hash;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::util::locked;

pub(super) struct Memo<K, V>(Mutex<FxHashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(value) = locked(&self.0).get(&key) {
            return Ok(value.clone());
        }
        let value = make()?;
        Ok(locked(&self.0).entry(key).or_insert(value).clone())
    }
}
