from litmus_pipeline.cli import main

main()
