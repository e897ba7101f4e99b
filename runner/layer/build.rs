fn main() {
    for flag in ["-nostartfiles", "-nostdlib", "-static-pie"] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}
