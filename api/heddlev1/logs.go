package heddlev1

// Text returns the chunk's data, or a line that says what is missing in its place.
func (c *LogChunk) Text() []byte {
	if c.GetMissing() != "" {
		return []byte("\n[heddle: " + c.Missing + "]\n")
	}
	return c.GetData()
}
