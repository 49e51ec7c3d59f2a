//! A program and its arguments.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use serde::{Serialize, Serializer};

/// Never empty. They share one allocation, since every Asset has a few, and no argument can hold the NUL between them.
#[derive(Clone, PartialEq)]
pub struct Args(Box<str>);

impl Args {
    pub fn program(&self) -> &str {
        self.iter().next().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.split('\0')
    }
}

impl<T: AsRef<str>> FromIterator<T> for Args {
    fn from_iter<I: IntoIterator<Item = T>>(args: I) -> Self {
        let mut joined = String::with_capacity(128);
        for arg in args {
            match arg.as_ref() {
                arg if arg.contains('\0') => joined += &arg.replace('\0', "\u{fffd}"),
                arg => joined += arg,
            }
            joined.push('\0');
        }
        joined.pop();
        Self(joined.as_str().into())
    }
}

/// As a list of texts is hashed, which stored fingerprints depend on.
impl Hash for Args {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.iter().count().hash(hasher);
        self.iter().for_each(|arg| arg.hash(hasher));
    }
}

impl Serialize for Args {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl fmt::Debug for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fingerprint;

    #[test]
    fn it_stands_for_the_list_that_it_was_made_from() {
        let list = ["sh", "", "a b", "é", ""];
        let args = Args::from_iter(list);
        assert_eq!((args.iter().collect(), fingerprint(&args)), (list.to_vec(), fingerprint(&list.to_vec())));
    }
}
