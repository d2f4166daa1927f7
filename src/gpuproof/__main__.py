from gpuproof.cli import main

main()
