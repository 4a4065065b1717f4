//! Sets `cfg(ffmpeg_6_1)` when building against FFmpeg 6.1 or newer.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(ffmpeg_6_1)");
    if std::env::var("DEP_FFMPEG_FFMPEG_6_1").is_ok_and(|found| found == "true") {
        println!("cargo::rustc-cfg=ffmpeg_6_1");
    }
}
