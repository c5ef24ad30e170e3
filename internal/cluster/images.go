package cluster

import (
	"fmt"
	"slices"

	"heddle/api/heddlev1"
)

// Limits on the images whose digests one application keeps.
const (
	maxPinnedImages = 100
	maxPinBytes     = 2048
)

// PinImage returns the digest that an application has for a reference, which is the first that any node offered.
func (c *Cluster) PinImage(pin *heddlev1.ImagePin) (*heddlev1.ImagePin, error) {
	a, err := c.findApp(pin.AppId)
	if err != nil {
		return nil, err
	}
	digest, known := a.record.Images[pin.Reference]
	switch {
	case known || pin.Digest == "":
	case len(a.record.Images) == maxPinnedImages || len(pin.Reference)+len(pin.Digest) > maxPinBytes:
		return nil, fmt.Errorf("an application may use %d images by tag or URL, with names of less than %d bytes", maxPinnedImages, maxPinBytes)
	default:
		if a.record.Images == nil {
			a.record.Images = map[string]string{}
		}
		digest, a.record.Images[pin.Reference] = pin.Digest, pin.Digest
		c.mark(a, unsaved)
	}
	return &heddlev1.ImagePin{AppId: pin.AppId, Reference: pin.Reference, Digest: digest}, nil
}

// featuresOf adds what an ask leaves unsaid. Hadoop's asks cannot say that they are for an image, so
// that is taken from their master, or learnt when a node without a runtime has turned a container down.
func (a *app) featuresOf(ask *heddlev1.Ask) []string {
	if (a.needsImages || a.spec.GetHadoop() && a.spec.Master.InImage()) && !slices.Contains(ask.Features, heddlev1.FeatureImages) {
		return append(slices.Clone(ask.Features), heddlev1.FeatureImages)
	}
	return ask.Features
}
