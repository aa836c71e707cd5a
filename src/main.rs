fn main() -> std::process::ExitCode {
    mcp_valet::cli_main()
}
