//! Seeded histories of faults, through the real functions.
