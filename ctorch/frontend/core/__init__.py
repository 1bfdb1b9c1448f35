"""What every op stands on: handles, sizes, storage, defaults and modes."""
