//! The library behind `carina-patch-native`.
