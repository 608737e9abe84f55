"""What a model wrote and drew while it trained. `library.SampleLibrary` is the way in."""
