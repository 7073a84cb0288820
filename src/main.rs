#[global_allocator]
static ALLOCATOR: wavefill::Allocator = wavefill::Allocator;

fn main() -> std::process::ExitCode {
    wavefill::main()
}
