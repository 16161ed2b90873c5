# Each target does the set-up that it needs. After any of them, plain `cargo` works too.

.PHONY: demo test lint bench compare setup

demo: setup
	cargo run --locked --release -- demo

test: setup
	cargo test --locked --all-features

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --all-features --all-targets -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --all-features --no-deps

bench: setup
	cargo bench --locked

compare: setup
	cargo run --locked --release --package fencekv-peers -- --chart docs/speed.svg

setup:
	@scripts/setup
