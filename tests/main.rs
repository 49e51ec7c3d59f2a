//! One binary, with a file for each behaviour. All but `machine` run the real `nagi`.

mod backends;
mod chaos;
mod checks;
mod compile;
mod dbt;
mod examples;
mod fronts;
mod fuzz;
mod kubernetes;
mod machine;
mod output;
mod shutdown;
mod state;
mod steering;
mod supervision;
mod support;
mod syncs;
mod warehouses;
