//! End-to-end tests. They are one program, because linking each would cost more than running it.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a helper fails its test by panicking"
)]

mod admission;
mod admission_cases;
mod admission_inventory;
mod audits;
mod backends;
mod backup;
mod backup_fixture;
mod backup_manifests;
mod backup_races;
mod backup_refusals;
mod backup_traps;
mod backup_wild;
mod cargo_install;
mod chaos;
mod chart;
mod command_line;
mod copies;
mod coverage;
mod crds;
mod disaster;
mod drift;
mod epochs;
mod extract;
mod faults;
mod hooks;
mod host;
mod hosts;
mod inventory;
mod inventory_cost;
mod inventory_fixtures;
mod inventory_tenancy;
mod jsonpath;
mod layout;
mod migrate;
mod monitoring;
mod mover_bench;
mod mover_catalogue;
mod mover_hooks;
mod mover_mailbox;
mod mover_policy;
mod mover_repository;
mod mover_restore;
mod mover_upkeep;
mod mover_verify;
mod on_call;
mod populator;
mod probes;
mod queue;
mod real_node;
mod repositories;
mod rescue;
mod restores;
mod retention;
mod schedules;
mod sharing;
mod sinks;
mod sources;
mod stack;
mod stack_commands;
mod stack_node;
mod stack_real_node;
mod stack_storage;
mod staging;
mod support;
mod takeover;
mod tenancy;
mod unread_fields;
mod upkeep;
mod watcher;
