from gymvec_compat.cli import main

raise SystemExit(main())
