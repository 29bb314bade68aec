from voxmill._cli import main

main()
