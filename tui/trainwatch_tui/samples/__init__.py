"""The Samples tab's contents. They are read and drawn on a worker thread, and come back as a finished scene."""
