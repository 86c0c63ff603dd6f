struct lattice__s3_config s3;
