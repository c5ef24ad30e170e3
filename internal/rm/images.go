package rm

import (
	"context"

	"heddle/api/heddlev1"
)

// PinImage answers once the digest is stored, so that it also holds after a restart.
func (s *nodeService) PinImage(ctx context.Context, pin *heddlev1.ImagePin) (*heddlev1.ImagePin, error) {
	if _, err := callingNode(ctx, s.loop); err != nil {
		return nil, err
	}
	return change(ctx, s.loop, func() (*heddlev1.ImagePin, error) { return s.loop.core.PinImage(pin) })
}
