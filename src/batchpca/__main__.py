from batchpca.cli import main

raise SystemExit(main())
