"""How much a log may ask of us. Each limit is far above real use, and is listed in docs/reference.md."""

LINE_BYTES = 16 << 20
DOCUMENT_BYTES = 256 << 20  # a trainer_state.json, or one record of an event file
NESTING = 16
METRICS = 20_000
RUNS = 1_000
RANKS = 16_384
RESTARTS = 10_000
CONNECTIONS = RANKS
FOLDER_ENTRIES = 100_000  # in all the folders below one that was named
FOLDER_FILES = 5_000  # that may be logs, in one folder, not counting those of ranks
STEP = 8e12
NOTES = 2_000  # of one kind in a run, such as the batches that the Recorder wrote down
SAMPLE_FILE_BYTES = 256 << 20  # a table or an image
SAMPLES_OF_A_STEP = 20_000
IMAGE_PIXELS = 64_000_000
